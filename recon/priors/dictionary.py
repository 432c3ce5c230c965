"""Priors that code patches in a dictionary: one by one, or in groups that share a support."""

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
from snapcube.recon.networks.denoisers import Lista
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.patches.grid import PatchGrid, at_least, grid_turn
from snapcube.recon.patches.grouped import Clean, GroupPrior
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.coding import fista, universal
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.sim.kernels.jit import Array
from snapcube.sim.kernels.simd import whole

_CPU = torch.device("cpu")
_LEARNED_FROM = 65_000  # patches
_UNKNOWN = 1e-4  # a value with less weight is taken as missing


class DictionarySpec(PriorSpec):
    """Codes every patch in a dictionary, and averages the results.

    A map of the noise becomes a weight on each pixel.

    Attributes
    ----------
    weights
        A file in place of the bundled one.
    coder
        Orthogonal matching pursuit, three solvers of a lasso, or the network LISTA.
    stride
        The pixels between patches.
    strength
        OMP stops at a residual of this many times the noise.
    sparsity
        OMP also stops at this many atoms.
    steps
        Those of the solvers of a lasso.
    adapt
        Rounds of K-SVD on the picture itself, before it is coded.
    colour
        The gamma of the inner product ``I + gamma K / n``, which keeps colours from greying.
    taper
        How much less a patch's rim counts in the average.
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
    def traits(self) -> Traits:
        return Traits(copies=8, takes_maps=True, joins_planes=self.model().atoms.shape[1] > 1)

    def model(self) -> Dictionary | Lista:
        if self.coder == "lista":
            return trained(Lista.sized_for, self.weights or bundled("lista"), _CPU)
        return trained(Dictionary.sized_for, self.weights or bundled("dictionary"), _CPU)

    def atoms_for(self, grid: PatchGrid, cube: Tensor, level: Tensor) -> Array:
        """``(atom, value)``, after any rounds of K-SVD on this picture."""
        if isinstance(model := self.model(), Lista):
            return model.atoms.flatten(1).numpy()
        if self.adapt:
            model, corners = copy.deepcopy(model), grid.corners(1)
            count = min(len(corners), _LEARNED_FROM)
            some = np.sort(np.random.default_rng(0).choice(corners, count, replace=False))[:, None]
            patches = grid.cut(grid.laid(cube), some)
            _, weights, sigmas, known = _Signals(grid, level.cpu(), 0).centre(patches, some)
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
        whole_cube = at_least(cube, side)
        level = at_least(level.expand(cube.shape), side) if level.ndim else level
        grid = PatchGrid.over(whole_cube, side, channels > 1)
        members = grid.corners(self.stride, grid_turn(float(level.max())))[:, None]
        signals = _Signals(grid, level, self.colour * (self.coder == "omp" and not level.ndim))
        placed = self.atoms_for(grid, whole_cube, level)
        plain, measured = Pursuit(placed), Pursuit(signals.stretched(placed))

        def change(patches: Array, shares: Array, which: slice) -> None:
            means, weights, sigmas, known = signals.centre(patches, members[which])
            if self.coder == "omp":
                errors = known * (self.strength * sigmas) ** 2
                codes = measured.code(patches, self.sparsity, errors, weights)
                plain.rebuild(codes, patches)
                shares[:] = 1 / (2 + codes.counts)
            else:
                values = torch.from_numpy(patches[:, 0, : grid.size])
                trust = None if weights is None else torch.from_numpy(weights[:, : grid.size])
                noise = self.strength * torch.from_numpy(sigmas)[:, None]
                values[:] = self._relaxed(model, torch.from_numpy(placed), values, noise, trust)
            patches[:, 0, : grid.size] += means

        clean = grid.changed(whole_cube, members, change, self.taper)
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
            return model(values, noise / DictionarySpec.model_fields["strength"].default)  # type: ignore[no-any-return]
        if self.coder == "universal":
            return universal(atoms, values, 1.8 * noise, 1.65 * noise, self.steps, trust) @ atoms
        momentum = self.coder == "fista"
        return fista(atoms, values, 1.5 * noise, self.steps, trust, momentum=momentum) @ atoms


class _Signals:
    """Makes patches ready for coding, under noise that is one number or a map."""

    def __init__(self, grid: PatchGrid, level: Tensor, gamma: float) -> None:
        self.grid, self.level = grid, level
        self.noise = grid.laid(level.clamp(min=1e-6)) if level.ndim else None
        self.stretch = math.sqrt(1 + gamma) - 1 if grid.channels > 1 else 0

    def stretched(self, rows: Array) -> Array:
        """The rows under the square root of the colour metric, which scales each channel's mean."""
        pixels = rows.reshape(len(rows), -1, self.grid.channels)
        return (pixels + self.stretch * pixels.mean(1, keepdims=True)).reshape(rows.shape)

    def centre(self, patches: Array, members: Array) -> tuple[Array, Any, Array, Any]:
        """Take out the means. With them come weights of at most one, the sigma that a weight of
        one stands for, and how many values are known."""
        size, weights = self.grid.size, None
        values = patches[:, 0, :size]
        known: Any
        if self.noise is None:
            sigmas, known = np.full(len(values), self.level, np.float32), np.float32(size)
            means = values.sum(1, keepdims=True) / known
        else:
            noise = self.grid.cut(self.noise, members)[:, 0, :size]
            sigmas, weights = noise.min(1), np.zeros((len(values), whole(size)), np.float32)
            weights[:, :size] = trust = np.square(sigmas[:, None] / noise)
            known = (trust > _UNKNOWN).sum(1, dtype=np.float32)
            means = (values * trust).sum(1, keepdims=True) / trust.sum(1, keepdims=True)
        values -= means
        if self.stretch:
            values[:] = self.stretched(values)
        return means, weights, sigmas, known


class KsvdSpec(DictionarySpec):
    """The prior ``dictionary``, with a dictionary that first adapts to the noisy picture."""

    adapt: Annotated[Whole, Field(ge=0, le=1000)] = 10


class GroupSparseSpec(GroupPrior):
    """Similar patches share the same atoms, which simultaneous OMP finds.

    Attributes
    ----------
    weights
        A file in place of the bundled one.
    sparsity
        The most atoms for a group.
    pull
        The members' codes are drawn towards their mean, as if under this many times the noise.
    pilot
        The share of a first denoising in the picture on which patches are matched.
    adapt
        Rounds of K-SVD on the picture itself, before it is coded.
    """

    weights: Path | None = None
    strength: Positive = 0.92
    members: Annotated[Whole, Field(ge=1, le=256)] = 16
    sparsity: Annotated[Whole, Field(ge=1, le=256)] = 40
    pull: Amount = 0.8
    pilot: Annotated[Amount, Field(le=1)] = 0.0
    adapt: Annotated[Whole, Field(ge=0, le=1000)] = 0

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        groups = {"stride": 2, "window": 48, "members": 22, "taper": 0.4}
        return groups | {"adapt": 10, "pilot": 0.55, "strength": 0.965}

    def make(self) -> Prior:
        _, channels, side, _ = self._coder.model().atoms.shape
        if (side, channels, self.joint) != (self.patch, 1, False):
            raise InputError(
                f"{self.weights or 'the bundled dictionary'}: group-sparse takes grey atoms of its "
                f"patch size, {self.patch}, but these have {side} pixels a side and {channels} "
                "channels. Set 'patch', and not 'joint'."
            )
        return super().make()

    def guide(self, cube: Tensor, sigma: Tensor) -> Tensor:
        if not self.pilot:
            return cube
        first = DictionarySpec(name="dictionary", weights=self.weights, stride=2).make()
        return cube.lerp(first(cube, sigma), self.pilot)  # type: ignore[arg-type]

    def cleaner(self, grid: PatchGrid, cube: Tensor, sigma: Tensor) -> Clean:
        pursuit = Pursuit(self._coder.atoms_for(grid, cube, sigma))

        def clean(groups: Array, sigmas: Array, ranks: Array) -> None:
            values = groups[..., : grid.size]
            values -= (means := values.mean(2, keepdims=True))
            errors = (grid.size - 1) * groups.shape[1] * sigmas**2
            codes = pursuit.code(groups, self.sparsity, errors, noise=(self.pull * sigmas) ** 2)
            pursuit.rebuild(codes, groups)
            values += means
            ranks[:] = codes.counts

        return clean

    @property
    def _coder(self) -> DictionarySpec:
        return DictionarySpec(name="dictionary", weights=self.weights, adapt=self.adapt)

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        if isinstance(sigma, Tensor):
            sigma = at_least(sigma.expand(cube.shape), self.patch)
        clean = super()._denoised(at_least(cube, self.patch), sigma)
        return clean[:, : cube.shape[1], : cube.shape[2]]
