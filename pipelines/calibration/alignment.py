"""Find where the mask and the spectrum really lie, from snapshots of unknown scenes.

In a small block, a snapshot is a few smooth spectra seen through the mask. That model leaves the
least unexplained when its mask is in the right place. Each block counts by the logarithm of what
is left, so smooth blocks decide, and textured ones do no harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from scipy.ndimage import correlate1d
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor
from torch.nn import functional

from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.subspace import cosines
from snapcube.sim.optics import Optics, blur_taps, mounted

# The unknowns are in pixels: the mask's two offsets, the turn at its edge, the spectrum's stretch.
DETERMINED = 0.25  # pixels of standard error
_SIDE, _SPECTRA = 8, 5
_SEARCHED, _REFINED = 48, 1200  # blocks
_MOST_OFFSET, _MOST_DEGREES, _MOST_STRETCH = 3, 0.7, 0.065
_CANDIDATES = 4
_BLURS = (0, 0.35, 0.7, 1, 1.4)  # pixels. Left out, blur draws an offset towards half a pixel.
# Under blur, a stretch looks like an offset if one end of the spectrum is dim. It must gain this.
_WORTH = 0.005
_PLAIN_BLUR = 0.1  # the gain that blur needs. Texture alone has given 0.04.
_LEAST_BLUR = 0.4  # pixels. On a clean scene, small errors of place have passed for 0.24.
_SIGNIFICANT = 7  # standard errors by which the best place must beat a wrong one


@dataclass(frozen=True)
class Alignment:
    """Changes to the rows, columns, degrees and dispersion's scale, and their standard errors.

    An error is infinite where the data say nothing, and NaN where there is nothing to find.
    """

    changes: Array
    errors: Array
    pixels: Array  # how far a unit of each moves the light
    blur: float = 0  # a Gaussian's sigma in pixels, or zero if none stands out or one is declared


@dataclass(frozen=True, eq=False)
class _Blocks:
    instrument: Instrument
    y: Tensor  # (block, pixel)
    x: Tensor
    light: Tensor
    seen: Tensor
    blur: float = 0

    def some(self, which: Tensor | slice) -> _Blocks:
        y, x, light, seen = (each[which] for each in (self.y, self.x, self.light, self.seen))
        return replace(self, y=y, x=x, light=light, seen=seen)

    @cached_property
    def optics(self) -> Optics:
        return Optics(self.instrument.spec)

    @cached_property
    def units(self) -> Array:
        """The pixels that one unit of each change amounts to, or zero if it does not apply."""
        radius = max(self.instrument.camera.scene_shape) / 2
        spread = float(np.ptp(self.optics.shifts)) if self.instrument.spec.dispersion else 0.0
        moves = self.instrument.geometry.shears or len(self._masks) == 1
        return np.array([1, 1, np.radians(radius), spread * moves])

    def misfit(self, unknowns: Array, mode: str = "bicubic") -> float:
        return float(self.misfits(unknowns, mode).mean())

    def misfits(self, unknowns: Array, mode: str = "bicubic") -> Tensor:
        """For each block, the logarithm of the variance that the model leaves."""
        codes, soft = self._codes(torch.as_tensor(unknowns).float(), mode)
        gains = torch.from_numpy(self.optics.gains).float()[:, None]
        spectra = cosines(len(codes), _SPECTRA) * gains
        terms = torch.einsum("pbn,pk->bnk", codes, spectra)
        down, right = (v - v.mean(1, keepdim=True) for v in (self.y, self.x))
        others = [terms[..., 0] * down, terms[..., 0] * right, down, right, torch.ones_like(down)]
        if soft is not None:  # blur varies over the field, and with colour
            others.append(torch.einsum("pbn,p->bn", soft, spectra[:, 0]))
        terms = torch.cat([terms, torch.stack(others, 2)], 2) * self.seen[..., None]
        terms = functional.normalize(terms, dim=1).double()
        normal = terms.mT @ terms + 1e-7 * torch.eye(terms.shape[2])
        light = self.light[..., None].double()
        left = light - terms @ torch.linalg.solve(normal, terms.mT @ light)
        return (left.square().mean((1, 2)) + 1e-5 * light.square().mean()).log()  # type: ignore[no-any-return]

    @cached_property
    def _masks(self) -> Tensor:
        """``(layer, 2, y, x)``: the mask as it is seen, and a more blurred copy."""
        assert self.instrument.mask is not None
        given = torch.tensor(self.instrument.mask)
        masks = self.optics.built(given[0] if self.instrument.spec.shots > 1 else given)
        masks = masks.reshape(-1, 1, *masks.shape[-2:])
        for axis in (2, 3) if self.blur else ():
            masks = torch.from_numpy(correlate1d(masks.numpy(), blur_taps(self.blur), axis))
        return torch.cat([masks, functional.avg_pool2d(masks, 3, 1, 1, count_include_pad=False)], 1)

    def _codes(self, unknowns: Tensor, mode: str) -> tuple[Tensor, Tensor | None]:
        """``(plane, block, pixel)``: how open the mask is where each pixel's light came through."""
        spec, geometry, masks = self.instrument.spec, self.instrument.geometry, self._masks
        changes = unknowns / torch.from_numpy(np.where(self.units, self.units, 1)).float()
        lines, places = (self.x, self.y) if geometry.axis == "y" else (self.y, self.x)
        rows, columns = masks.shape[-2:]
        bends = self.optics.bends(columns if geometry.axis == "y" else rows)
        along, across = (torch.from_numpy(b).float()[lines.long()].permute(2, 0, 1) for b in bends)
        shifts = torch.from_numpy(self.optics.shifts - self.optics.shifts.min()).float()
        sign = -1 if geometry.shears else int(self.instrument.mask.ndim == 2 + (spec.shots > 1))  # type: ignore[union-attr]
        lines = lines + sign * across
        places = places + sign * (along + changes[3] * shifts[:, None, None])
        length = rows if geometry.axis == "y" else columns
        inside = (places + 1).clamp(0, 1) * (length - places).clamp(0, 1) if geometry.shears else 1
        y, x = (places, lines) if geometry.axis == "y" else (lines, places)
        offset = torch.tensor(spec.mask.offset_px) + changes[:2]
        y, x = mounted(y, x, (rows, columns), offset, spec.mask.rotation_deg + changes[2])
        grid = torch.stack([(2 * x + 1) / columns - 1, (2 * y + 1) / rows - 1], -1)
        masks = masks if mode == "bicubic" else masks[:, :1]
        codes = functional.grid_sample(
            masks.expand(len(grid), -1, -1, -1), grid, mode, "border", False
        )
        return codes[:, 0] * inside, codes[:, 1] * inside if mode == "bicubic" else None


def align(instrument: Instrument, lights: Sequence[Array]) -> Alignment:
    """``lights`` are first shots, with the detector undone and NaN at unusable pixels."""
    blocks = _brightest(instrument, lights)
    units = blocks.units
    errors, free = np.where(units, np.inf, np.nan), units > 0
    if len(blocks.y) < 12:
        return Alignment(np.zeros(4), errors, units)
    best = _refined(blocks, _searched(blocks), free)
    blocks = min((replace(blocks, blur=blur) for blur in _BLURS), key=lambda b: b.misfit(best))
    if blocks.blur:
        best = _refined(blocks, best, free)
    gains = blocks.misfits(best + np.array([5.5, 4.5, 0, 0])) - blocks.misfits(best)
    if gains.mean() < _SIGNIFICANT * gains.std() / len(gains) ** 0.5:
        return Alignment(np.zeros(4), errors, units)
    errors[free] = _standard_errors(blocks, best, free)
    if free[3] and (blocks.blur or errors[3] >= DETERMINED):
        held, free[3] = _unstretched(blocks, best), False
        if errors[3] >= DETERMINED or blocks.misfit(held) - blocks.misfit(best) < _WORTH:
            best, errors[3], errors[free] = held, np.inf, _standard_errors(blocks, held, free)
    scale = np.where(units, units, 1)
    blur = 0 if instrument.spec.optics.blur_px else _blur(blocks, best)
    return Alignment(best / scale, errors / scale, units, blur)


def _unstretched(blocks: _Blocks, best: Array) -> Array:
    """The best place at the given dispersion. The offset along it takes up some of the stretch."""
    along, stretch = np.eye(4)[["yx".index(blocks.instrument.geometry.axis), 3]]
    ridge = (best + best[3] * (share * along - stretch) for share in np.linspace(-1, 1, 9))
    return _refined(blocks, min(ridge, key=blocks.misfit), stretch == 0)


def _blur(blocks: _Blocks, best: Array) -> float:
    """With the mask interpolated as the instrument does it, and no term to soften it by."""

    def misfit(blur: float) -> float:
        return replace(blocks, blur=blur).misfit(best, "bilinear")

    found = minimize_scalar(misfit, bounds=(0.1, 2), options={"xatol": 0.01})
    gain = misfit(0) - found.fun
    return float(found.x) if gain > _PLAIN_BLUR and found.x > _LEAST_BLUR else 0.0


def _searched(blocks: _Blocks) -> Array:
    """The best place on a grid over the whole range, judged by a few blocks."""
    reaches = np.array([_MOST_OFFSET, _MOST_OFFSET, _MOST_DEGREES, _MOST_STRETCH]) * blocks.units
    lines = [np.linspace(-r, r, 2 * min(int(np.ceil(r / 0.8 - 0.3)), 8) + 1) for r in reaches]
    count = len(blocks.y)
    few = blocks.some(slice(0, count // 2 + 6, max(1, count // (2 * _SEARCHED))))
    more = blocks.some(slice(0, None, max(1, count // 200)))
    grid = sorted(np.array([*product(*lines)]), key=lambda at: few.misfit(at, "bilinear"))
    return min((_refined(more, at, reaches > 0, 10) for at in grid[:_CANDIDATES]), key=more.misfit)


def _refined(blocks: _Blocks, start: Array, free: Array, steps: int = 20) -> Array:
    def objective(values: Array) -> tuple[float, Array]:
        traced = torch.from_numpy(values).requires_grad_()
        (loss := blocks.misfits(traced).mean()).backward()  # type: ignore[arg-type]
        return loss.item(), traced.grad.numpy()  # type: ignore[union-attr]

    bounds = np.stack([start - 2 * free, start + 2 * free], 1)
    options = {"maxfun": steps, "ftol": 1e-6}
    return np.asarray(minimize(objective, start, jac=True, bounds=bounds, options=options).x)


def _standard_errors(blocks: _Blocks, best: Array, free: Array) -> Array:
    """By the sandwich estimate. A direction with no curvature gets a vast one."""
    steps = 0.25 * np.eye(4)[free]

    def slopes(at: Array) -> Array:
        changes = [blocks.misfits(at + step) - blocks.misfits(at - step) for step in steps]
        return (torch.stack(changes) / 0.5).numpy()

    curvature = np.array([(slopes(best + s) - slopes(best - s)).sum(1) / 0.5 for s in steps])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    inverse = vectors / values.clip(1e-9) @ vectors.T
    return np.asarray(np.linalg.norm(inverse @ slopes(best), axis=1))


def _brightest(instrument: Instrument, lights: Sequence[Array]) -> _Blocks:
    """Blocks with light in them, the brightest first."""
    stack = torch.from_numpy(np.stack(lights))
    y, x = torch.meshgrid(*(torch.arange(n).float() for n in stack.shape[1:]), indexing="ij")
    if min(y.shape) < _SIDE:
        return _Blocks(instrument, *torch.zeros(4, 0, 1))
    light, y, x = (
        each.expand_as(stack).unfold(1, _SIDE, _SIDE).unfold(2, _SIDE, _SIDE).reshape(-1, _SIDE**2)
        for each in (stack, y, x)
    )
    seen, light = light.isfinite().float(), light.nan_to_num(0, 0, 0)
    level = light.median(1).values * (seen.mean(1) > 0.8) * (light.std(1) > 0)
    order = level.argsort(descending=True, stable=True)[: int((level > 0.02 * level.max()).sum())]
    order = order[: max(_REFINED, len(order) // 2)]
    blocks = _Blocks(instrument, y, x, light / level.max().clamp(min=1e-30), seen)
    return blocks.some(order[:: 1 + len(order) // (_REFINED + 1)])
