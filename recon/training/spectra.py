"""Training cubes: measured ones, and made ones that lend their spectra to other pictures.

Collections of spectral scenes are small and mostly smooth. Colour pictures and heaps of shapes
add the dense texture and the many colour edges that they lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.errors import InputError
from snapcube.recon.training.captures import log_uniform, normal
from snapcube.recon.training.scenes import Scene, grey, patch

LEAST_BANDS = 4  # a scene with fewer planes is a picture


@dataclass(frozen=True)
class SceneLibrary:
    cubes: Sequence[Scene]
    spans: Sequence[tuple[float, float]]  # each cube's first and last wavelength
    pictures: Sequence[Scene]

    def __post_init__(self) -> None:
        if not self.cubes:
            raise InputError(
                f"no scene has {LEAST_BANDS} bands or more. Add a folder of spectral cubes."
            )

    def scene(
        self, rng: np.random.Generator, bands: int, size: tuple[int, int], nm: Sequence[float] = ()
    ) -> tuple[Tensor, tuple[float, float]]:
        """A cube, and the wavelengths that it spans, which are ``nm`` if those are given."""
        index, kind = int(rng.integers(len(self.cubes))), rng.random()
        span = first, last = self.spans[index]
        low, high = (0, 1) if rng.random() < 0.45 else (rng.uniform(0, 0.25), rng.uniform(0.75, 1))
        places = low + (high - low) * _uneven(rng, bands)
        span = first + low * (last - first), first + high * (last - first)
        if nm:  # bands that the cube lacks are stretched to lie within it
            first, last = min(first, *nm), max(last, *nm)
            places = (torch.tensor(nm, dtype=torch.float32) - first) / (last - first)
        if kind < 0.36:
            cube = _at(self._lit_patch(rng, self.cubes[index].values, size), places)
        else:
            alike = [
                cube for n, cube in enumerate(self.cubes) if self.spans[n] == self.spans[index]
            ]
            count = int(rng.integers(3, 12))
            spectra = torch.stack([_at(_spectrum(rng, alike), places) for _ in range(count)], 1)
            if kind > 0.84:  # another part of the spectrum, seen from afar
                span = rng.uniform(350, 900), rng.uniform(900, 2500)
                spectra = _landscape(rng, bands, count)
            mixing = self._heap if 0.62 < kind < 0.84 or rng.random() < 0.1 else self._tinted
            cube = torch.tensordot(spectra, mixing(rng, count, size), 1)
        tilt = (
            0.15 * normal(rng, 2) @ torch.cos(torch.outer(torch.tensor([3.1, 6.3]), places))
        ).exp()
        cube = cube * tilt[:, None, None]
        cube = cube / (cube.mean(0).flatten().quantile(0.999) + 1e-3) * log_uniform(rng, 0.35, 1.1)
        cube = cube + normal(rng, *cube.shape) * 0.002 * rng.random()
        return cube, (nm[0], nm[-1]) if nm else span

    def _lit_patch(self, rng: np.random.Generator, cube: Tensor, size: tuple[int, int]) -> Tensor:
        """The busier of two patches, since much of a studio scene is black."""
        patches = [patch(cube, *size, rng, rng.choice([1, 1, 1.5, 2, 3])) for _ in range(2)]
        return max(patches, key=lambda each: float(each[::4].std((1, 2)).sum()))

    def _picture(self, rng: np.random.Generator, size: tuple[int, int], colour: bool) -> Tensor:
        stock = [each for each in self.pictures if len(each) == 3] if colour else self.pictures
        source = (stock or self.cubes)[int(rng.integers(len(stock or self.cubes)))].values
        source = source[:: max(1, len(source) // 3)][:3]
        return patch(source, *size, rng, rng.uniform(1, 2.5)) ** rng.uniform(1, 2.2)

    def _tinted(self, rng: np.random.Generator, count: int, size: tuple[int, int]) -> Tensor:
        """``(count, y, x)`` amounts: each hue of a colour picture stands for one material."""
        picture = self._picture(rng, size, colour=True)
        hues = (picture / (picture.sum(0) + 0.08)).flatten(1).T
        distances = torch.cdist(hues[rng.integers(len(hues), size=count)], hues).square()
        width = max(float(distances.mean()) * log_uniform(rng, 0.15, 1.5), 1e-3)
        return (-distances / width).softmax(0).view(count, *size) * picture.mean(0)

    def _heap(self, rng: np.random.Generator, count: int, size: tuple[int, int]) -> Tensor:
        """``(count, y, x)`` amounts: shaded discs and boxes that lie on each other."""
        amounts = torch.zeros(count, *size)
        amounts[0] = rng.random() ** 2 * 0.5
        y, x = torch.arange(size[0])[:, None], torch.arange(size[1])
        radius, softness = log_uniform(rng, 4, 40), rng.uniform(0.8, 2.5)
        for _ in range(min(60, 3 + int(rng.uniform(0.2, 1) * y.numel() * x.numel() / radius**2))):
            cy, cx, angle, stretch, bulge, light = rng.random(6) * (*size, np.pi, 1, 1, 1)
            r = radius * rng.uniform(0.5, 1.2)
            u = ((x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)).abs() / (1 + 3 * stretch**4)
            v = ((y - cy) * np.cos(angle) - (x - cx) * np.sin(angle)).abs()
            distance = torch.hypot(u, v) if rng.random() < 0.6 else torch.maximum(u, v)
            cover = ((r - distance) / softness + 0.5).clamp(0, 1)
            amounts *= 1 - cover
            amounts[rng.integers(count)] += (
                cover * (0.15 + light) * (1 - 0.8 * bulge * (distance / r).clamp(max=1) ** 2)
            )
        texture = grey(self._picture(rng, size, colour=False))[:1]
        return amounts * torch.ones(()).lerp(texture / (texture.mean() + 0.02), rng.random() ** 1.5)


def _uneven(rng: np.random.Generator, bands: int) -> Tensor:
    """Places from zero to one, evenly spaced or crowded at the start as behind a prism."""
    even = torch.linspace(0, 1, bands)
    return even if rng.random() < 0.5 else even.lerp(even**2, rng.uniform(0, 0.6))


def _at(values: Tensor, places: Tensor) -> Tensor:
    """Interpolate along the first axis."""
    distances = (places[:, None] * (len(values) - 1) - torch.arange(len(values))).abs()
    return torch.tensordot((1 - distances).clamp(min=0), values, 1)  # type: ignore[no-any-return]


def _spectrum(rng: np.random.Generator, cubes: Sequence[Scene]) -> Tensor:
    """The spectrum of a colourful spot, made paler or deeper, and at times put through a dye."""
    cube = cubes[int(rng.integers(len(cubes)))].values
    tops, lefts = (rng.integers(side, size=12) for side in cube.shape[1:])
    spots = cube[:, tops, lefts].float()
    spectrum: Tensor = (spots[:, spots.std(0).argmax()] + 0.004) ** log_uniform(rng, 0.6, 1.5)
    if rng.random() < 0.45:
        offsets = torch.linspace(0, 1, len(cube)) - rng.uniform(0, 0.65)
        band = (-((offsets / rng.uniform(0.1, 0.25)) ** 2)).exp()
        tail = torch.sigmoid((offsets - rng.uniform(0.4, 0.9)) * 20) * rng.random()
        edge = torch.sigmoid((offsets - 0.15) * rng.uniform(12, 40))
        spectrum = spectrum**0.2 * (
            (edge if rng.random() < 0.3 else band + tail) + log_uniform(rng, 0.04, 0.5)
        )
    return spectrum / (0.5 * spectrum.mean() + 0.25 * spectrum.max())


def _landscape(rng: np.random.Generator, bands: int, count: int) -> Tensor:
    """``(band, count)``: much alike, with one steep edge and shared absorption lines."""
    t = torch.linspace(0, 1, bands)[:, None]
    smooth = functional.interpolate(normal(rng, 1, count, 5), bands, mode="linear")[0].T
    edge = torch.sigmoid((t - rng.uniform(0.2, 0.8)) * rng.uniform(15, 60))
    spectra = (
        smooth * log_uniform(rng, 0.05, 0.4)
        + edge * (rng.uniform(-0.3, 1) + normal(rng, count) * rng.uniform(0, 0.7))
    ).exp()
    for _ in range(rng.integers(4)):
        spectra *= (
            1 - rng.uniform(0, 0.9) * (-(((t - rng.random()) / rng.uniform(0.01, 0.05)) ** 2)).exp()
        )
    return spectra
