"""Training cubes: measured ones, and made ones that lend spectra to pictures and drawings.

Collections of spectral scenes are small and mostly smooth. The made ones add the dense texture,
the colour edges and the narrow spectra that they lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.errors import InputError
from snapcube.recon.training.captures import log_uniform, normal, one_of
from snapcube.recon.training.drawings import DRAWINGS, Rng, Size, tinted
from snapcube.recon.training.scenes import Library, Scene, grey, patch

LEAST_BANDS = 4  # a scene with fewer planes is a picture
# A cube that states no wavelengths is taken to be a studio's, or with many bands an airborne one.
_STUDIO, _AIRBORNE, _MOST_STUDIO_BANDS = (400, 700), (400, 2500), 100
_MEASURED, _MEASURED_AIRBORNE = 0.34, 0.14  # shares of the scenes. Airborne cubes are small.
_DRAWN = 0.24


class _Cube(NamedTuple):
    scene: Scene
    wavelengths: Tensor


@dataclass(frozen=True)
class SpectralScenes:
    """Makes any number of cubes, with any bands, from a few sources."""

    cubes: Sequence[_Cube]
    libraries: Sequence[Library]
    pictures: Sequence[Scene]

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> Self:
        """A colour clip counts as a few pictures."""
        cubes, libraries, pictures = [], [], []
        for scene in scenes:
            if len(scene) == 1 and (library := scene.library()):
                libraries.append(library)
            elif stills := [scene] if len(scene) < LEAST_BANDS else scene.stills():
                pictures += stills
            else:
                span = _STUDIO if len(scene) <= _MOST_STUDIO_BANDS else _AIRBORNE
                nm = scene.wavelengths()
                cubes.append(_Cube(scene, torch.linspace(*span, len(scene)) if nm is None else nm))
        if not cubes:
            raise InputError(
                f"no scene has {LEAST_BANDS} bands or more. Add a folder of spectral cubes."
            )
        return cls(cubes, libraries, pictures)

    def scene(
        self, rng: Rng, bands: int, size: Size, given: Sequence[float] = ()
    ) -> tuple[Tensor, Sequence[float]]:
        """A cube and its wavelengths, which are the ``given`` ones if there are any."""
        source = self._source(rng, bands, given)
        if given:  # bands that the cube lacks are stretched to lie within it
            nm = torch.tensor(given, dtype=torch.float32)
            first, last = source.wavelengths.aminmax()
            least, most = min(first, nm.min()), max(last, nm.max())
            within = first + (nm - least) * (last - first) / (most - least)
        else:
            nm = within = _bands(rng, source.wavelengths, bands)
        remote, kind = len(source.scene) > _MOST_STUDIO_BANDS, rng.random()
        if kind < (_MEASURED_AIRBORNE if remote else _MEASURED):
            cube = _at(_lit_patch(rng, source.scene.values, size), source.wavelengths, within)
            cube = _recoloured(rng, cube, remote) if rng.random() < 0.7 else cube
        else:
            count, drawn = int(rng.integers(3, 12)), kind > 1 - _DRAWN / (1 + remote)
            narrow = rng.random() * (rng.random() < (0.25 if drawn else 0.02))
            spectra = [
                _lines(rng, bands) if rng.random() < narrow else self._spectrum(rng, source, within)
                for _ in range(count)
            ]
            amounts = self._amounts(rng, count, size, drawn)
            cube = torch.tensordot(torch.stack(spectra, 1), amounts, 1)
        cube = cube * self._light(rng, within)[:, None, None]
        cube = cube / (cube.mean(0).flatten().quantile(0.999) + 1e-3)
        return cube + normal(rng, *cube.shape) * 0.002 * rng.random(), nm.tolist()

    def _source(self, rng: Rng, bands: int, given: Sequence[float]) -> _Cube:
        """Most often a cube that has about as many bands as are wanted, or more."""
        odds = np.array([min(len(cube.scene) / bands, 1) ** 2 for cube in self.cubes])
        if given:
            spans = [cube.wavelengths[[0, -1]].sort().values.numpy() for cube in self.cubes]
            odds *= np.exp(-4 * np.abs(np.log(spans) - np.log([min(given), max(given)])).sum(1))
        return self.cubes[rng.choice(len(odds), p=odds / odds.sum())]

    def _spectrum(self, rng: Rng, source: _Cube, nm: Tensor) -> Tensor:
        """That of a colourful spot or from a library, made paler or deeper, and at times dyed."""
        alike = [cube for cube in self.cubes if torch.equal(cube.wavelengths, source.wavelengths)]
        remote = len(source.scene) > _MOST_STUDIO_BANDS
        cube = (source if remote else alike[rng.integers(len(alike))]).scene.values
        rows, columns = (rng.integers(side, size=12).tolist() for side in cube.shape[1:])
        spots = _at(cube[:, rows, columns].float(), source.wavelengths, nm)
        spectrum = spots[:, 0 if remote else spots.std(0, correction=0).argmax()] + 0.004
        if rng.random() < 0.45 and (listed := self._listed(rng, nm, 0.5)) is not None:
            spectrum = (listed + 0.01) * (spots.amax(1) + 0.004 if remote else 1)
        elif not remote:
            spectrum = spectrum ** log_uniform(rng, 0.6, 1.5)
            spectrum = spectrum**0.2 * _dye(rng, len(nm)) if rng.random() < 0.4 else spectrum
        return spectrum / (0.5 * spectrum.mean() + 0.25 * spectrum.max())

    def _listed(self, rng: Rng, nm: Tensor, by_size: float) -> Tensor | None:
        """From a library that has these wavelengths. Its odds are this power of its size."""
        low, high = nm.min() * 1.03, nm.max() / 1.03
        fit = [
            e for e in self.libraries if e.wavelengths.min() <= low and high <= e.wavelengths.max()
        ]
        if not fit:
            return None
        odds = np.array([len(each.spectra) ** by_size for each in fit])
        wavelengths, spectra = fit[rng.choice(len(fit), p=odds / odds.sum())]
        spectrum = _at(spectra[rng.integers(len(spectra))], wavelengths, nm).clamp(min=0)
        return spectrum / (spectrum.max() + 1e-20)

    def _light(self, rng: Rng, nm: Tensor) -> Tensor:
        """A tint, and at times a lamp or absorption lines."""
        places = torch.linspace(0, 1, len(nm))
        light = (0.15 * normal(rng, 2) @ torch.outer(torch.tensor([3.1, 6.3]), places).cos()).exp()
        if rng.random() < 0.12 and (lamp := self._listed(rng, nm, -0.5)) is not None:
            light *= (lamp + 0.02) ** rng.uniform(0.5, 1)
        if rng.random() < 0.06:
            light *= (-0.5 * rng.random() * _lines(rng, len(nm))).exp()
        return light

    def _amounts(self, rng: Rng, count: int, size: Size, drawn: bool) -> Tensor:
        if not drawn:
            return tinted(rng, count, self._picture(rng, size, colour=True))
        amounts = DRAWINGS[rng.integers(len(DRAWINGS))](rng, count, size)
        texture = grey(self._picture(rng, size, colour=False))[:1]
        depth = max(rng.uniform(-0.3, 1), 0) ** 1.5
        return amounts * torch.ones(()).lerp(texture / (texture.mean() + 0.02), depth)

    def _picture(self, rng: Rng, size: Size, colour: bool) -> Tensor:
        stock = [each for each in self.pictures if len(each) == 3 or not colour]
        stock = stock or [cube.scene for cube in self.cubes]
        source = stock[rng.integers(len(stock))].values
        source = source[:: max(1, len(source) // 3)][:3]
        return patch(source, *size, rng, rng.uniform(1, 2.5)) ** rng.uniform(1, 2.2)


def _lit_patch(rng: Rng, cube: Tensor, size: Size) -> Tensor:
    """The busier of two patches, since much of a studio scene is black."""
    patches = [patch(cube, *size, rng, one_of(rng, [1, 1, 1, 1.5, 2, 3])) for _ in range(2)]
    return max(patches, key=lambda each: float(each[::4].std((1, 2)).sum()))


def _recoloured(rng: Rng, cube: Tensor, remote: bool) -> Tensor:
    """With its colours moved along the spectrum and made paler or deeper.

    A network would otherwise learn the few measured scenes by heart.
    """
    mean, places = cube.mean((1, 2), keepdim=True) + 1e-3, torch.linspace(0, 1, len(cube))
    moved = places + rng.normal(0, 0.12) + 0.1 * rng.normal() * (np.pi * places).cos()
    moved = 1 - (1 - moved.abs()).abs() if rng.random() < 0.8 else (1 - moved.abs()).abs()
    shared = mean if remote else 1  # the air's lines stay where they are
    cube = _at(cube / shared, places, moved) + 1e-3
    light = cube.mean(0)
    return (cube / light) ** log_uniform(rng, 0.65, 1.4) * light * shared


def _bands(rng: Rng, known: Tensor, count: int) -> Tensor:
    """Wavelengths among the ``known``, evenly spaced or crowded at the start as behind a prism."""
    low, high = (0, 1) if rng.random() < 0.45 else (rng.uniform(0, 0.25), rng.uniform(0.75, 1))
    if len(known) > 2 * count and len(known) > _MOST_STUDIO_BANDS and rng.random() < 0.75:
        low = 0.4 * rng.random() ** 3
        high = low + rng.uniform(count / len(known), 0.55)
    places = torch.linspace(0, 1, count)
    places = places if rng.random() < 0.55 else places.lerp(places**2, rng.uniform(0, 0.6))
    ends = known.aminmax()
    return ends.min + (low + (high - low) * places) * (ends.max - ends.min)


def _at(values: Tensor, known: Tensor, wanted: Tensor) -> Tensor:
    """Interpolate along the first axis, from the ``known`` wavelengths to the ``wanted``."""
    rising, order = known.sort()
    places = torch.from_numpy(np.interp(wanted, rising, np.arange(len(known)))).float()
    shares = (1 - (places[:, None] - order.argsort()).abs()).clamp(min=0)
    return torch.tensordot(shares, values, 1)  # type: ignore[no-any-return]


def _dye(rng: Rng, bands: int) -> Tensor:
    """A band with a red tail, or an edge."""
    offsets = torch.linspace(0, 1, bands) - rng.uniform(0, 0.65)
    band = (-((offsets / log_uniform(rng, 0.06, 0.25)) ** 2)).exp()
    tail = torch.sigmoid((offsets - rng.uniform(0.4, 0.9)) * 20) * rng.random()
    edge = torch.sigmoid((offsets - 0.15) * rng.uniform(12, 40))
    return (edge if rng.random() < 0.3 else band + tail) + log_uniform(rng, 0.02, 0.5)


def _lines(rng: Rng, bands: int) -> Tensor:
    """One to three, from a single band wide to a tenth of all."""
    count, width = rng.integers(1, 4), log_uniform(rng, 0.3, 1 + 0.07 * bands)
    apart = torch.arange(bands)[:, None] - torch.from_numpy(rng.integers(bands, size=count))
    lines = (-((apart / width) ** 2)).exp() @ torch.from_numpy(rng.uniform(0.3, 1, count)).float()
    return 4 * functional.normalize(lines, torch.inf, 0)
