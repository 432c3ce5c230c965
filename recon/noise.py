"""Estimate a snapshot's noise and dark level from the snapshot itself."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.subspace import cosines

_TEXTURE = 0.2  # the correlation of neighbours' residuals in a scene with no noise

_SIDE = 8  # of a block, in pixels

_BLOCKS_A_SIDE = 16

_QUIET = 0.15  # the share of blocks taken to hold nothing but noise


@dataclass(frozen=True)
class _Probe:
    """Blocks spread over the detector, and what a locally smooth scene can look like in each."""

    pixels: Array  # (block, pixel): flat indices
    model: Array  # (block, pixel, term): orthonormal columns
    dark: Array  # (block, pixel): the part of a constant that no such scene explains
    alike: Array  # (block,): what the fit takes from ``_beside`` of white noise


_PROBES: WeakKeyDictionary[Operator, _Probe] = WeakKeyDictionary()


def noise_and_dark(operator: Operator, snapshot: Array, seen: Array) -> tuple[float, float, float]:
    """The noise at the scene's typical brightness, the roughness and the dark level.

    Light carries the mask's pattern, and a dark level does not. So each block is fitted by a smooth
    scene plus a constant: the constants give the dark level, and the best fits give the roughness.
    That is noise only as far as it is white, since texture is shared by neighbours.
    """
    if operator not in _PROBES:
        _PROBES[operator] = _probe(operator)
    probe = _PROBES[operator]
    usable = seen.ravel()[probe.pixels]
    values = snapshot.ravel()[probe.pixels]
    chosen = usable.mean(axis=1) >= 0.8
    if chosen.sum() < 8:
        return 0.0, 0.0, 0.0
    fitted = values
    for _ in range(1 if usable.all() else 6):  # fill the unseen pixels from the fit
        fitted = (fitted[:, None] @ probe.model @ probe.model.transpose(0, 2, 1))[:, 0]
        residual, fitted = (values - fitted) * usable, np.where(usable, values, fitted)
    residual, pattern = residual[chosen].astype(float), (probe.dark * usable)[chosen]
    level, freedom = fitted[chosen].mean(axis=1), usable[chosen].sum(axis=1) - probe.model.shape[2]
    dark = _dark(residual, pattern, level, freedom)
    if dark:  # it lies under every reading, and shows plainly where the mask is nearly closed
        scatter = np.sqrt(np.quantile(np.square(residual).sum(axis=1) / freedom, _QUIET))
        light, flat = (
            each[seen][:: 1 + seen.size // 20_000] for each in (snapshot, operator.flat.numpy())
        )
        lowest = np.quantile(light, 0.02) + 2 * scatter
        dark *= bool(min(lowest, np.median(light[flat <= np.quantile(flat, 0.02)])) > 0.7 * dark)
    residual = residual - dark * pattern
    variance = np.square(residual).sum(axis=1) / freedom
    alike = _beside(residual) / (variance + 1e-30) + probe.alike[chosen]
    level = np.maximum(level - dark, 0)
    roughness = _noise(variance, 0 * alike, level)
    return _noise(variance, alike / (2 * freedom), level), roughness, dark


def _dark(residual: Array, pattern: Array, level: Array, freedom: Array) -> float:
    """Weighted least squares for ``constant = dark + haze * level``, taken where level = dark.

    Haze is light that lost the pattern, as through a blurred mask. It belongs to the scene.
    """
    strength = np.square(pattern).sum(axis=1) + 1e-12
    constant = (residual * pattern).sum(axis=1) / strength
    variance = np.square(residual - constant[:, None] * pattern).sum(axis=1) / freedom
    weight = strength / (variance + 1e-8 * np.square(level).mean() + 1e-30)
    terms = np.stack([np.ones_like(level), level], axis=1)
    covariance = np.linalg.pinv(terms.T @ (weight[:, None] * terms), hermitian=True)
    offset, haze = covariance @ (terms.T @ (weight * constant))
    # Texture makes the blocks disagree by more than their own noise would.
    scatter = np.sqrt(np.mean(weight * np.square(constant - offset - haze * level)))
    if offset < max(4, 2.7 * scatter) * np.sqrt(covariance[0, 0]) or strength.mean() < 1e-2:
        return 0.0
    return float(np.clip(offset / (1 - np.clip(haze, 0, 0.9)), 0, max(level.min(), 0)))


def _noise(variance: Array, correlation: Array, level: Array) -> float:
    """The larger of a floor (read noise) and a part that grows with the light (shot noise)."""
    typical = np.square(level).sum() / max(level.sum(), 1e-30)
    # Shot noise shows in dim blocks too, so a few bright and busy ones cannot pass for it.
    groups = [lit for least in (0.15, 1e-4) if (lit := level > least * typical).any()]
    shot = min((_white(variance[lit] / level[lit], correlation[lit]) for lit in groups), default=0)
    shot *= np.sqrt(level.mean() * typical)
    return float(np.sqrt(max(_white(variance, correlation), shot)))


def _white(variance: Array, correlation: Array) -> float:
    """A quiet block's variance, less the share of it that is texture."""
    order, quiet = np.argsort(variance), int(_QUIET * len(variance))
    texture = np.clip(correlation[order[: 2 * quiet + 1]].mean() / _TEXTURE, 0, 1)
    return float(variance[order[quiet]] * (1 - texture))


def _beside(blocks: Array) -> Array:
    """For each ``(..., pixel)`` block, the sum of the products of its pixels that touch."""
    grid = blocks.reshape(*blocks.shape[:-1], _SIDE, _SIDE)
    pairs = ((each[..., 1:] * each[..., :-1]).sum((-2, -1)) for each in (grid, grid.mT))
    return np.asarray(sum(pairs))


def _probe(operator: Operator) -> _Probe:
    rows, columns = operator.snapshot_shape
    counts = {n: min(n // _SIDE, _BLOCKS_A_SIDE) for n in (rows, columns)}
    tops, lefts = (np.linspace(0, n - _SIDE, counts[n]).astype(int) for n in (rows, columns))
    down, right = np.divmod(np.arange(_SIDE**2), _SIDE)
    pixels = np.add.outer(tops * columns, lefts).reshape(-1, 1) + down * columns + right
    flat = operator.flat.numpy().ravel()
    pixels = pixels[flat[pixels].mean(axis=1) > 0.25 * flat.mean()]
    spectra = cosines(operator.cube_shape[0], 6).T
    terms = [operator.response(spectrum).numpy().ravel()[pixels] for spectrum in spectra]
    down, right = down - _SIDE / 2, right - _SIDE / 2
    terms += [terms[0] * ramp for ramp in (down, right, down**2, right**2, down * right)]
    model = np.linalg.qr(np.stack(terms, axis=2).astype(float)).Q
    dark = 1 - (model @ model.sum(axis=1)[..., None])[..., 0]
    return _Probe(
        pixels, model.astype(np.float32), dark.astype(np.float32), _beside(model.mT).sum(axis=1)
    )
