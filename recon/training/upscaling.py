"""Teach the upscaler: all its filters by gradients, then each scale's map and large filters."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.sparse.learned import SCALES, Upscaler
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_error
from snapcube.recon.training.pictures import Pictures
from snapcube.sim.operators.imaging import enlarged, shrunk

BATCHES, BATCH, SIDE, PASSES = 128, 6, 28, 6
_INNER = (..., slice(3, -3), slice(3, -3))
_RHO = 0.1  # of the curvature


class Options(Settings):
    """Super-resolution by convolutional sparse coding.

    Attributes
    ----------
    atoms
        The number of filters or atoms.
    patch
        Their side, in pixels.
    filter_steps
        The steps that learn the filters. Each later step fits one scale.
    """

    atoms: Annotated[Whole, Field(ge=1, le=1024)] = 64
    patch: Annotated[Whole, Field(ge=3, le=9)] = 5
    filter_steps: Annotated[Whole, Field(ge=0)] = 4500

    def trainable(self) -> Trainable:
        sizes, steps = (self.atoms, self.patch), self.filter_steps + len(SCALES)
        return Trainable(lambda: Upscaler(*sizes), Upscaler.sized_for, self._objective, steps, 5e-3)

    def _objective(self, source: TrainingData) -> Objective:
        pictures = Pictures.of(source.scenes)

        def batch(rng: np.random.Generator, scale: int) -> tuple[Tensor, Tensor]:
            """Small pictures, and the phases of what their bicubic enlargements lack."""
            truth = pictures.crops(rng, BATCH, SIDE * scale).to(source.device)
            small = shrunk(truth, scale)
            return small, functional.pixel_unshuffle(truth - enlarged(small, scale), scale)[_INNER]

        def objective(model: Upscaler, step: int) -> tuple[Tensor | None, float]:
            rng, scale = source.rng(step), SCALES[step % len(SCALES)]
            if step < self.filter_steps:
                small, lacking = batch(rng, scale)
                return log_error(model(small, scale)[_INNER], lacking, 3e-4)
            with torch.no_grad():
                pairs = (batch(rng, scale) for _ in range(BATCHES))
                batches = [(model.codes(small)[_INNER], lacking) for small, lacking in pairs]
            error = _fit(model.maps[str(scale)], model.large[str(scale)], batches, rng)
            return None, float(-10 * np.log10(error + 1e-12))

        return objective


def _fit(
    mapping: Tensor, large: Tensor, batches: list[tuple[Tensor, Tensor]], rng: np.random.Generator
) -> float:
    """Stochastic-average ADMM (Zhong and Kwok 2014). It returns the mean squared error.

    Each step takes one batch's gradient afresh, and moves along the mean of every batch's latest.
    Its twin variables hold the constraints: maps on the simplex, and filters in the least ball
    that holds them at the start, or else the unit one.
    """
    errors = np.zeros(len(batches))

    def gradients(index: int, *values: Tensor) -> tuple[Tensor, ...]:
        values = tuple(value.detach().requires_grad_() for value in values)
        loss = functional.mse_loss(Upscaler.detail(batches[index][0], *values), batches[index][1])
        errors[index] = loss.item()
        return torch.autograd.grad(loss, values)

    x = [mapping.detach().clone(), large.detach().clone()]
    radius = max(1.0, float(_lengths(x[1]).max()))
    # Codes differ widely in energy, so each filter has a curvature of its own.
    energy = torch.stack([codes.square().mean((0, 2, 3)) for codes, _ in batches]).mean(0)
    energy = (energy + 0.01 * energy.mean() + 1e-12)[:, None, None]
    at_rest = gradients(0, *x)[1]
    filters = _curvature(lambda v: (gradients(0, x[0], x[1] + v)[1] - at_rest) / energy, x[1])
    curvatures = [40 * filters * energy.mean() * (1 + x[1].square().sum()), 1.5 * filters * energy]
    z, u = [each.clone() for each in x], [torch.zeros_like(each) for each in x]
    latest = [each.new_zeros(len(batches), *each.shape) for each in x]
    means = [torch.zeros_like(each) for each in x]
    for index in np.concatenate([rng.permutation(len(batches)) for _ in range(PASSES)]):
        for n, gradient in enumerate(gradients(index, *x)):
            means[n] += (gradient - latest[n][index]) / len(batches)
            fresh, latest[n][index] = gradient - latest[n][index], gradient
            # The newest gradient counts for more than its share, which steadies the steps.
            step = (means[n] + 0.5 * fresh) / curvatures[n]
            x[n] = (x[n] + _RHO * (z[n] - u[n]) - step) / (1 + _RHO)
            free = x[n] + u[n]
            z[n] = free / (_lengths(free) / radius).clamp(min=1) if n else _on_simplex(free)
            u[n] += x[n] - z[n]
    mapping.data, large.data = z
    return float(errors.mean())


def _curvature(product: Callable[[Tensor], Tensor], like: Tensor) -> float:
    vector = torch.ones_like(like)
    for _ in range(8):
        vector = product(vector / (vector.norm() + 1e-30))
    return float(vector.norm()) + 1e-12


def _on_simplex(rows: Tensor) -> Tensor:
    ordered = rows.sort(1, descending=True).values
    levels = (ordered.cumsum(1) - 1) / torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return (rows - levels.max(1, keepdim=True).values).clamp(min=0)


def _lengths(filters: Tensor) -> Tensor:
    return filters.square().sum((0, 2, 3), keepdim=True).sqrt()
