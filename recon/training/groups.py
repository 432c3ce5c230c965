"""Spectral captures through one operator, laid one below the other so that they are solved as one.

Light is dispersed along the rows, so no row affects another. A GPU then takes the data step of a
whole group in a few calls.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.driver import Driver
from snapcube.recon.networks.refinement import DataStep, Refinement, refinement
from snapcube.recon.networks.views import View
from snapcube.recon.recipe import resolve_recipe
from snapcube.recon.solve import run_stages
from snapcube.recon.training.spectral_captures import Capture
from snapcube.sim.kernels.jit import linear
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.linalg import Map
from snapcube.sim.operators.stacked import Stacked


class Group(NamedTuple):
    """Captures with their first estimates, as plain tensors that one process can hand another."""

    operator: Stacked
    maps: tuple[Tensor, ...]  # those of a refinement
    pixels: tuple[Tensor, ...]  # those of its data step
    errors: Tensor  # of the first estimates

    @classmethod
    def of(cls, captures: Sequence[Capture], spectra: int, fine: bool) -> Self:
        """The captures share their operator."""
        operator, maps, pixels, errors = captures[0].data.operator, [], [], []
        recipe = resolve_recipe("fast", "sd-cassi" if operator.nominal.is_sheared else "dd-cassi")
        # A side camera has one response for all rows, so its captures must share their basis too.
        fine = fine and (operator.side is None or len(captures) == 1)
        for data, truth, nm in captures:
            estimate = run_stages(data, recipe, Driver()).cube()
            one = refinement(data, estimate, (nm[0], nm[-1]), spectra, fine)
            step = one.data_step
            maps.append((one.basis, one.start, one.openness, one.gains, one.facts))
            pixels.append((step.seen, step.ridge.expand_as(step.seen), step.target))
            errors.append((truth - estimate).half())
        return cls(
            Stacked(tuple(replace(shot.nominal) for shot in operator.shots), operator.side),
            tuple(torch.cat(each) for each in zip(*maps, strict=True)),
            tuple(torch.cat(each, -2) for each in zip(*pixels, strict=True)),
            torch.stack(errors),
        )


class LoadedGroup(NamedTuple):
    """A group on the device that learns from it."""

    captures: Refinement[Map]
    errors: Tensor
    sheared: bool

    @classmethod
    def of(cls, group: Group, device: torch.device) -> Self:
        """The captures' bases differ by a factor for each band, which is moved into the codes."""
        basis, start, openness, gains, facts = (each.to(device) for each in group.maps)
        operator, shots = group.operator.to(device), []
        factors = (basis[..., 0] / basis[0, :, 0]).T[..., None, None]
        for shot in operator.shots:
            codes = (shot.nominal.codes[:, None] * factors).flatten(1, 2).contiguous()
            places = shot.nominal.places * [0, 0, 0, 1, 1]
            places[:, 0] = np.arange(len(places))
            shots.append(CodedSum(codes, places, (codes.shape[1], codes.shape[2])))
        tall = shots[0] if operator.pictures == 1 else Stacked(tuple(shots), operator.side)
        step = DataStep(tall.in_basis(basis[0]), *(each.to(device) for each in group.pixels))
        # The step's linear part is symmetric, so it is its own derivative.
        quick = partial(linear, step, partial(step.towards, 0))
        captures = Refinement(basis, start, openness, gains, facts, quick)
        return cls(captures, group.errors.to(device), operator.nominal.is_sheared)

    def mirrored(self, rng: np.random.Generator) -> Self:
        """At random, but so that a shear still moves the red to the right."""
        axes = (-2,) if self.sheared else (-2, -1)
        view = View(False, tuple(axis for axis in axes if rng.random() < 0.5))
        return self._replace(captures=self.captures.viewed(view), errors=view.into(self.errors))
