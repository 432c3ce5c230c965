"""Spectral subspaces: the cube as a few spectra times as many coefficient images."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Amount, Positive, Settings, Whole
from snapcube.recon.data import DataTerm, shots_of, without_optics
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.subspace import cosines, expand

_MOST_EQUATIONS = 40_000
_MEAN_VARIANCE = 0.025  # how far the mean spectrum may be from what is known of it, squared
_TEMPER = 0.29  # sizes follow this power of the variances; a half would trust the estimate wholly
_ONE_COLOUR = 0.001  # a scene whose colours vary less than this is of one colour


class Subspace(Settings):
    """A few spectra that every pixel is a mixture of: one for brightness, and cosines for colour.

    A data step moves the cube along the larger spectra.

    Attributes
    ----------
    spectra
        How many there are.
    colour, decay
        The k-th cosine has the size ``colour / k^decay``.
    fit
        Whether to adapt the spectra to the estimate so far.
    learn
        The share of colour that follows the estimate's own spectra, in place of cosines.
    local_px
        Solve in tiles of this side, each with its own spectra.
    """

    spectra: Annotated[Whole, Field(ge=1, le=64)] = 8
    colour: Positive = 1.0
    decay: Amount = 0.5
    fit: bool = True  # whether to adapt the spectra to the estimate so far
    learn: Annotated[Amount, Field(le=1)] = 0.0  # the share of colour that follows the estimate's
    local_px: Annotated[Whole, Field(ge=32)] | None = None


class Factored(NamedTuple):
    """A cube, as ``(plane, k)`` spectra and ``(k, y, x)`` coefficients. None keeps planes."""

    basis: Tensor | None
    coefficients: Tensor

    def cube(self) -> Tensor:
        return self.coefficients if self.basis is None else expand(self.basis, self.coefficients)

    def in_basis(self, basis: Tensor | None) -> Factored:
        if basis is None:
            return Factored(None, self.cube())
        change = torch.linalg.pinv(basis)
        change = change if self.basis is None else change @ self.basis
        return Factored(basis, expand(change, self.coefficients))


class SpectralStatistics(NamedTuple):
    """What a basis is fitted to. The tiles of a capture share it, so that no seams show."""

    mean: Tensor  # the mean spectrum, times the scene's mean square brightness
    moments: Tensor  # (plane, plane): the second moments of the spectra
    texture: Tensor  # the variance of brightness's fine detail

    @classmethod
    def of(
        cls, data: DataTerm[Operator], estimate: Factored, spec: Subspace
    ) -> SpectralStatistics | None:
        if not spec.fit or len(estimate.coefficients) == 1:
            return None
        planes = data.operator.cube_shape[0]
        if estimate.basis is None:
            waves = cosines(planes, 3 * spec.spectra if spec.learn else spec.spectra)
            estimate = estimate.in_basis(waves.to(data.snapshot) * planes**0.5)
        basis, values = estimate.basis, estimate.coefficients.detach()
        assert basis is not None
        grey = functional.avg_pool2d(values[:1], 3, 1, 1, count_include_pad=False)[0]
        light = grey.square().mean() + 1e-12
        known = basis @ (values.flatten(1) @ grey.flatten()) / (light * grey.numel())
        few = (
            functional.avg_pool2d(values, 2, ceil_mode=True) if spec.learn else values[:, ::3, ::3]
        )
        blocks = few.flatten(1)
        moments = basis @ (blocks @ blocks.T / blocks.shape[1]) @ basis.T / planes
        if (shot := shots_of(data)[0]).operator.is_coded:
            near = grey if shot.operator.is_diagonal else estimate.cube()
            known = _mean_spectrum(without_optics(shot, near), grey, known)
        return cls(light * _unit(known), moments, (values[0] - grey).square().mean())


Spectra = dict[int, SpectralStatistics | None]  # by the place of each stage in its recipe


def mean_statistics(found: Sequence[Spectra]) -> Spectra:
    """Those of a whole scene, from those of some windows in it."""

    def mean(parts: list[Any]) -> SpectralStatistics:
        return SpectralStatistics(*(torch.stack(x).mean(0).cpu() for x in zip(*parts, strict=True)))

    numbers = [n for first in found[:1] for n, statistics in first.items() if statistics]
    return {n: mean([each[n] for each in found]) for n in numbers}


def fitted_basis(planes: int, spec: Subspace, statistics: SpectralStatistics | None) -> Tensor:
    """A basis that suits the scene. The first spectrum has a mean square of one."""
    waves = cosines(planes, spec.spectra)
    first, colour = torch.ones_like(waves[:, 0]), spec.colour
    if statistics:
        mean, moments = _unit(statistics.mean.cpu()), statistics.moments.cpu()
        variety = max(float(moments.trace() - mean @ moments @ mean / planes), 1e-4)
        # Where colours vary little and brightness much, a residual is more likely brightness.
        colour *= (variety / (25 * max(float(statistics.texture), 1e-5))) ** 0.15
        # The mean's fine features belong to the whole scene, its colour only if there is no other.
        broad = waves @ (waves.T @ (mean - 1))
        first = _unit(mean - broad * variety / (variety + _ONE_COLOUR))
    sizes = colour / torch.arange(waves.shape[1]).to(waves).clamp(min=1) ** spec.decay
    beside = torch.eye(planes) - torch.outer(first, first) / planes
    others = beside @ waves * sizes * planes**0.5
    if statistics and spec.learn:
        variances, spectra = torch.linalg.eigh((beside @ moments @ beside).double())
        own = beside @ (spectra * variances.clamp(min=0) ** _TEMPER).float()
        own = own * others.norm() / (own.norm() + 1e-12)
        others = torch.cat([others * (1 - spec.learn) ** 0.5, own * spec.learn**0.5], 1)
    directions, lengths, _ = torch.linalg.svd(others, full_matrices=False)
    kept = (directions * lengths.clamp(min=1e-3))[:, : waves.shape[1] - 1]
    return torch.cat([first[:, None], kept], 1)


def _unit(spectrum: Tensor) -> Tensor:
    size = spectrum.square().mean().sqrt()
    return spectrum / size if size > 1e-18 else torch.ones_like(spectrum)


def _mean_spectrum(data: DataTerm[CodedSum], grey: Tensor, known: Tensor) -> Tensor:
    """The ``(plane,)`` spectrum s for which ``s * grey`` best explains the mask's fine pattern.

    A scene's mean spectrum has features that no short series of cosines can follow, such as
    absorption lines, and every pixel bears on it. Differences of diagonal neighbours take out
    what is smooth. The fit leans on ``known`` as far as the scene's own texture drowns it.
    """
    operator, (planes, rows, columns) = data.operator, data.operator.cube_shape
    height, width = operator.snapshot_shape
    if min(height, width) < 2:
        return known
    stride = 1 + height * width // _MOST_EQUATIONS
    lines = torch.arange(0, height - 1, stride, device=grey.device)
    lines = torch.stack([lines, lines + 1])
    responses = grey.new_zeros(planes, *lines.shape, width)
    for plane, (mask, top, left, down, right) in enumerate(operator.places):
        row = (lines - down).clamp(0, rows - 1)
        code = operator.masks[mask, top + row, left : left + columns]
        lit = (row == lines - down)[..., None]
        responses[plane, ..., right : right + columns] = code * grey[row] * lit

    def differences(values: Tensor) -> Tensor:
        return (values[..., 0, :, :-1] - values[..., 1, :, 1:]).flatten(-2)

    seen = data.seen[lines]
    usable = (seen[0, :, :-1] * seen[1, :, 1:]).flatten()
    terms = differences(responses) * usable
    misfit = differences(data.snapshot.detach()[lines]) * usable - known @ terms
    variance = misfit.square().mean() + 1e-12
    normal = (terms @ terms.T / variance).double() + torch.eye(planes).to(grey) / (
        _MEAN_VARIANCE * known.square().mean() + 1e-12
    )
    change: Tensor = torch.linalg.solve(normal, (terms @ misfit / variance).double())
    return known + change.to(known)
