"""Build an instrument's operator. It stays a plain coded sum wherever the optics allow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.curves import Curve
from snapcube.sim.dispersion import wavelengths_at
from snapcube.sim.geometry import Geometry
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.blurred import Blurred, Taps
from snapcube.sim.operators.stacked import Stacked
from snapcube.sim.runtime import usual_defaults
from snapcube.sim.schema import InstrumentSpec

_RGB_NM, _RGB_WIDTH_NM = np.array([[610], [540], [460]]), 35  # Gaussians like a usual sensor's
_NEGLIGIBLE = 3e-3  # a tap below this is dropped


@usual_defaults()
def camera(spec: InstrumentSpec, mask: Tensor, fineness: int = 1) -> Operator:
    """The operator for a mask as it was given, with ``fineness`` planes for each band."""
    optics = Optics(spec, fineness)
    shots = tuple(optics.exposure(each) for each in (mask if spec.shots > 1 else [mask]))
    alone = len(shots) == 1 and not spec.side_camera
    return shots[0] if alone else Stacked(shots, optics.side_responses())


def fine_places(planes: int, fineness: int) -> Array:
    """The fractional band numbers of planes that divide each band evenly."""
    return (np.arange(planes * fineness) + 0.5) / fineness - 0.5


@dataclass(frozen=True)
class Optics:
    spec: InstrumentSpec
    fineness: int = 1

    def exposure(self, mask: Tensor) -> Operator:
        spec, geometry, shifts = self.spec, self.spec.geometry, self.shifts
        masks, law = self._mounted(self.built(mask)), spec.dispersion
        bent = bool(law and (law.smile_px or law.keystone_px))
        plain = self.fineness == 1 and not bent and np.array_equal(shifts, geometry.offsets)
        if not geometry.shears and mask.ndim == 2 and (not plain or masks.ndim == 3):
            masks = self._windows(masks)
        if not geometry.shears and masks.ndim == 3:
            geometry = Geometry(len(self._places), geometry.axis)
        elif geometry.shears:
            plain = plain and shifts.max() == geometry.extent
            whole = shifts.round().clip(0, geometry.extent).astype(int)
            geometry = replace(geometry, planes=len(shifts), uneven=tuple(whole))
        nominal, gains = geometry.operator(masks), self.gains
        if (gains != 1).any():
            factors = torch.from_numpy(gains).to(masks)[:, None, None]
            nominal = geometry.operator(nominal.codes * factors)
        if (plain or not geometry.shears) and not (spec.optics.blur_px or spec.optics.motion):
            return nominal
        turned = geometry.shears and geometry.axis == "y"
        codes = masks.reshape(-1, *masks.shape[-2:]) if geometry.shears else nominal.codes
        codes = codes.mT if turned else codes
        along = across = np.zeros((codes.shape[1], len(gains)))
        if geometry.shears:
            along, across = self.bends(codes.shape[1])
        blur, motion = spec.optics.blur_px, spec.optics.motion
        sigmas = blur.at(self._nm) if isinstance(blur, Curve) else np.full(len(gains), blur)
        taps = _taps(along, sigmas, gains if geometry.shears else 1), _taps(across, sigmas, 1)
        streak = ("yx".index(motion.axis), _streak(motion.pixels)) if motion else None
        return Blurred(codes, *taps, geometry.extent * geometry.shears, turned, nominal, streak)

    def side_responses(self) -> Tensor | None:
        """A scene of ones gives one in each channel."""
        side = self.spec.side_camera
        if side is None:
            return None
        curves = np.ones((1, len(self._places)))
        if side.curves:
            curves = np.array([curve.at(self._nm) for curve in side.curves])
        elif side.kind == "rgb":
            curves = np.exp(-0.5 * ((self._nm - _RGB_NM) / _RGB_WIDTH_NM) ** 2)
        return torch.from_numpy(curves / curves.sum(1, keepdims=True).clip(1e-12)).float()

    @cached_property
    def _places(self) -> Array:
        return fine_places(self.spec.geometry.planes, self.fineness)

    @cached_property
    def _nm(self) -> Array:
        return wavelengths_at(self.spec.wavelengths, self._places)

    @cached_property
    def shifts(self) -> Array:
        if self.spec.dispersion:
            return self.spec.dispersion.shifts(self.spec.wavelengths, self._places)
        return np.repeat(self.spec.geometry.offsets, self.fineness)

    @cached_property
    def gains(self) -> Array:
        gains = np.full(len(self._places), 1 / self.fineness)
        for optic in self.spec.optics.elements:
            gains = gains * optic.transmission(self._nm)
        return gains

    def bends(self, lines: int) -> tuple[Array, Array]:
        """``(line, plane)`` displacements along the dispersion, and across it."""
        law, shifts = self.spec.dispersion, self.shifts
        field = np.linspace(-1, 1, lines)[:, None] if lines > 1 else np.zeros((1, 1))
        colour = self._places / max(self.spec.geometry.planes - 1, 1) - 0.5
        smile, keystone = (law.smile_px, law.keystone_px) if law else (0, 0)
        return shifts + smile * field**2, keystone * field * colour

    def built(self, mask: Tensor) -> Tensor:
        """The mask as it is made: 2-D, or with one layer a plane."""
        spec = self.spec.mask
        if mask.ndim == 3 and self.fineness > 1:
            mask = mask.repeat_interleave(self.fineness, 0)
        if spec.filters:
            if isinstance(spec.filters, int):
                band = (self._places + 0.5) * spec.filters // self.spec.geometry.planes
                passes = band == np.arange(spec.filters)[:, None]
            else:
                passes = np.array([curve.at(self._nm) for curve in spec.filters])
            table = torch.from_numpy(np.pad(passes.T, ((0, 0), (1, 0)))).to(mask)
            mask = table[:, mask.long()]
        if spec.contrast:
            mask = mask.lerp(mask.max(), 1 / spec.contrast)
        return mask

    def _mounted(self, mask: Tensor) -> Tensor:
        spec = self.spec.mask
        if spec.rotation_deg or any(spec.offset_px):
            y, x = (torch.arange(n, dtype=torch.float64) for n in mask.shape[-2:])
            offset, degrees = (y.new_tensor(each) for each in (spec.offset_px, spec.rotation_deg))
            mask = _sampled(mask, *mounted(y[:, None], x, (len(y), len(x)), offset, degrees))
        for optic in self.spec.optics.elements:
            mask = optic.on_mask(mask)
        return mask

    def _windows(self, masks: Tensor) -> Tensor:
        """Each plane's part of a mask that is longer than the scene."""
        geometry = self.spec.geometry
        turned = geometry.axis == "y"
        masks = (masks.mT if turned else masks).expand(len(self._places), -1, -1)
        lines, length = masks.shape[1], masks.shape[2] - geometry.extent
        along, across = (torch.from_numpy(a.T[..., None]).to(masks) for a in self.bends(lines))
        y, x = torch.arange(lines)[:, None].to(masks), torch.arange(length).to(masks)
        codes = torch.stack(
            [_sampled(m, y + v, x + u) for m, u, v in zip(masks, along, across, strict=True)]
        )
        return codes.mT if turned else codes


def mounted(
    y: Tensor, x: Tensor, size: tuple[int, int], offset: Tensor, degrees: Tensor
) -> tuple[Tensor, Tensor]:
    """The points of a mask that lie at these places, once it has been turned and then moved.

    It turns about its middle, anticlockwise as a picture is shown.
    """
    down, right = (size[0] - 1) / 2, (size[1] - 1) / 2
    y, x, angle = y - offset[0] - down, x - offset[1] - right, degrees.deg2rad()
    return angle.cos() * y + angle.sin() * x + down, angle.cos() * x - angle.sin() * y + right


def _sampled(mask: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Linear interpolation, which is the light that passes a displaced mask of square cells."""
    (y, x), (rows, columns) = torch.broadcast_tensors(y, x), mask.shape[-2:]
    grid = torch.stack([(2 * x.double() + 1) / columns - 1, (2 * y.double() + 1) / rows - 1], -1)
    layers = mask.reshape(1, -1, rows, columns)
    sampled = functional.grid_sample(layers.double(), grid[None], "bilinear", "border", False)
    rounding = 1e-9 * float(layers.detach().max())  # which is no light
    sampled = functional.hardshrink(sampled, rounding)
    return sampled.view(*mask.shape[:-2], *y.shape).to(mask)


def _taps(shifts: Array, sigmas: Array, gains: Array | int) -> Taps:
    """How a square pixel's light, moved and blurred by a Gaussian, falls on the others."""
    from scipy.special import ndtr

    reach, sigma = int(np.ceil(3 * sigmas.max())) + 1, sigmas.clip(1e-9)[:, None]
    alike = not np.ptp(shifts, axis=0).any()
    lines, shifts = len(shifts), shifts[:1] if alike else shifts
    starts = np.floor(shifts).astype(np.int64) - reach
    t = (starts - shifts)[..., None] + np.arange(-1, 2 * reach + 3)
    ramp = t * ndtr(t / sigma) + sigma * np.exp(-0.5 * (t / sigma) ** 2) / np.sqrt(2 * np.pi)
    weights = np.diff(ramp, 2)
    weights[weights < (_NEGLIGIBLE if sigmas.any() else 1e-7)] = 0
    first, used = (weights > 0).argmax(2), int((weights > 0).sum(2).max())
    padded = np.pad(weights, ((0, 0), (0, 0), (0, used)))
    weights = np.take_along_axis(padded, first[..., None] + np.arange(used), 2)
    weights = (weights * (gains / weights.sum(2))[..., None]).astype(np.float32)
    return Taps(*(each.repeat(lines if alike else 1, 0) for each in (starts + first, weights)))


def blur_taps(sigma: float) -> Array:
    """The centred weights of ``optics.blur_px``, along one axis."""
    return _taps(np.zeros((1, 1)), np.array([sigma]), 1).weights[0, 0]  # type: ignore[no-any-return]


def _streak(pixels: float) -> tuple[float, ...]:
    """A square pixel's light, averaged over a steady motion that is centred on the exposure."""
    reach, path = int(np.ceil(pixels / 2)), ((np.arange(256) + 0.5) / 256 - 0.5) * pixels
    return tuple((1 - abs(np.arange(-reach, reach + 1)[:, None] - path)).clip(0).mean(1).tolist())
