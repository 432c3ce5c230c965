"""Code every patch in a dictionary, and average the results (Elad and Aharon 2006)."""

import copy
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.cubes.settings import Amount, Positive, Whole, Word
from snapcube.recon.networks.unrolled import Lista
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.patches.canvas import Canvas, at_least, grid_turn
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.sparse.lasso import fista, universal
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.sim.jit import Array
from snapcube.sim.lanes import whole

_CPU = torch.device("cpu")
_LEARNED_FROM = 65_000  # patches
_UNKNOWN = 1e-4  # a value with less weight is taken as missing


class Spec(PriorSpec):
    """OMP stops at ``sparsity`` atoms, or at a residual of ``strength`` times the noise.

    The other coders take ``steps`` steps on a lasso. ``adapt`` rounds of K-SVD on the picture come
    first. ``colour`` is the gamma of the inner product ``I + gamma K / n`` (Mairal et al. 2008).
    """

    weights: Path | None = None
    coder: Annotated[Literal["omp", "ista", "fista", "universal", "lista"], Word] = "omp"
    stride: Annotated[Whole, Field(ge=1, le=32)] = 3
    strength: Positive = 1.11
    sparsity: Annotated[Whole, Field(ge=1, le=256)] = 32
    steps: Annotated[Whole, Field(ge=1, le=10_000)] = 30
    adapt: Annotated[Whole, Field(ge=0, le=1000)] = 0
    colour: Amount = 5.25
    taper: Annotated[Amount, Field(le=8)] = 0.5

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        return {"stride": 1}

    def make(self) -> Prior:
        self.model()
        return self._denoised

    @property
    def takes_maps(self) -> bool:
        return True

    @property
    def joins_planes(self) -> bool:
        return self.model().atoms.shape[1] > 1

    @property
    def copies(self) -> int:
        return 8

    def model(self) -> Dictionary | Lista:
        if self.coder == "lista":
            return trained(Lista.sized_for, self.weights or bundled("lista"), _CPU)
        return trained(Dictionary.sized_for, self.weights or bundled("dictionary"), _CPU)

    def atoms_for(self, canvas: Canvas, cube: Tensor, level: Tensor) -> Array:
        """``(atom, value)``, after any rounds of K-SVD on this picture."""
        if isinstance(model := self.model(), Lista):
            return model.atoms.flatten(1).numpy()
        if self.adapt:
            model, corners = copy.deepcopy(model), canvas.corners(1)
            count = min(len(corners), _LEARNED_FROM)
            some = np.sort(np.random.default_rng(0).choice(corners, count, replace=False))[:, None]
            patches = canvas.cut(canvas.laid(cube), some)
            _, weights, sigmas, known = _Signals(canvas, level.cpu(), 0).centre(patches, some)
            for _ in range(self.adapt):
                model.learn(patches, self.sparsity, known * (self.strength * sigmas) ** 2, weights)
        return model.placed()

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        model, level = self.model(), torch.as_tensor(sigma).float().cpu()
        if not level.any():
            return cube
        side, channels = model.atoms.shape[-1], model.atoms.shape[1]
        if channels not in (1, len(cube)):
            raise InputError(
                f"{self.weights}: its atoms have {channels} channels, but the data have "
                f"{len(cube)} planes. Use a grey dictionary, or train one for this many."
            )
        whole_cube, level = (
            at_least(cube, side),
            at_least(level.expand(cube.shape), side) if level.ndim else level,
        )
        canvas = Canvas.over(whole_cube, side, channels > 1)
        members = canvas.corners(self.stride, grid_turn(float(level.max())))[:, None]
        signals = _Signals(canvas, level, self.colour * (self.coder == "omp" and not level.ndim))
        placed = self.atoms_for(canvas, whole_cube, level)
        plain, measured = Pursuit(placed), Pursuit(signals.stretched(placed))

        def change(patches: Array, shares: Array, which: slice) -> None:
            means, weights, sigmas, known = signals.centre(patches, members[which])
            if self.coder == "omp":
                errors = known * (self.strength * sigmas) ** 2
                codes = measured.code(patches, self.sparsity, errors, weights)
                plain.rebuild(codes, patches)
                shares[:] = 1 / (2 + codes.counts)
            else:
                values = torch.from_numpy(patches[:, 0, : canvas.size])
                trust = None if weights is None else torch.from_numpy(weights[:, : canvas.size])
                noise = self.strength * torch.from_numpy(sigmas)[:, None]
                values[:] = self._relaxed(model, torch.from_numpy(placed), values, noise, trust)
            patches[:, 0, : canvas.size] += means

        clean = canvas.changed(whole_cube, members, change, self.taper)
        return clean[:, : cube.shape[1], : cube.shape[2]]

    def _relaxed(
        self,
        model: Dictionary | Lista,
        atoms: Tensor,
        values: Tensor,
        noise: Tensor,
        trust: Tensor | None,
    ) -> Tensor:
        if isinstance(model, Lista):
            return model(values, noise / Spec.model_fields["strength"].default)  # type: ignore[no-any-return]
        if self.coder == "universal":
            return universal(atoms, values, 1.8 * noise, 1.65 * noise, self.steps, trust) @ atoms
        momentum = self.coder == "fista"
        return fista(atoms, values, 1.5 * noise, self.steps, trust, momentum=momentum) @ atoms


class _Signals:
    """Makes patches ready for coding, under noise that is one number or a map."""

    def __init__(self, canvas: Canvas, level: Tensor, gamma: float) -> None:
        self.canvas, self.level = canvas, level
        self.noise = canvas.laid(level.clamp(min=1e-6)) if level.ndim else None
        self.stretch = math.sqrt(1 + gamma) - 1 if canvas.channels > 1 else 0

    def stretched(self, rows: Array) -> Array:
        """The rows under the square root of the colour metric, which scales each channel's mean."""
        pixels = rows.reshape(len(rows), -1, self.canvas.channels)
        return (pixels + self.stretch * pixels.mean(1, keepdims=True)).reshape(rows.shape)  # type: ignore[no-any-return]

    def centre(self, patches: Array, members: Array) -> tuple[Array, Any, Array, Any]:
        """Take out the means. With them come weights of at most one, the sigma that a weight of
        one stands for, and how many values are known."""
        size, weights = self.canvas.size, None
        values = patches[:, 0, :size]
        if self.noise is None:
            sigmas, known = np.full(len(values), self.level, np.float32), np.float32(size)
            means = values.sum(1, keepdims=True) / known
        else:
            noise = self.canvas.cut(self.noise, members)[:, 0, :size]
            sigmas, weights = noise.min(1), np.zeros((len(values), whole(size)), np.float32)
            weights[:, :size] = trust = np.square(sigmas[:, None] / noise)
            known = (trust > _UNKNOWN).sum(1, dtype=np.float32)
            means = (values * trust).sum(1, keepdims=True) / trust.sum(1, keepdims=True)
        values -= means
        if self.stretch:
            values[:] = self.stretched(values)
        return means, weights, sigmas, known
