"""Plain stand-ins for a capture, for the steps that know only a coded sum."""

from dataclasses import replace

import torch
from torch import Tensor

from snapcube.recon.data import DataTerm
from snapcube.sim.compound import Camera
from snapcube.sim.operator import CodedSum


def exposures(data: DataTerm[Camera]) -> list[DataTerm[Camera]]:
    """Each shot by itself."""
    if isinstance(data.operator, CodedSum) or data.operator.pictures == 1:
        return [data]
    parts = zip(data.operator.exposures, data.snapshot, data.seen, strict=False)
    return [DataTerm(operator, snapshot, seen, data.noise) for operator, snapshot, seen in parts]


def without_optics(data: DataTerm[Camera], cube: Tensor) -> DataTerm[CodedSum]:
    """One shot as the nominal instrument would have seen it, if the scene is near ``cube``."""
    nominal = data.operator.nominal
    if nominal is data.operator:
        return DataTerm(nominal, data.snapshot, data.seen, data.noise)
    part = tuple(slice(length) for length in nominal.snapshot_shape)
    seen = data.seen[part] * (nominal.gram > 0)
    return DataTerm(
        nominal, seen * (nominal.forward(cube) + data.residual(cube)[part]), seen, data.noise
    )


def is_whole(data: DataTerm[Camera]) -> bool:
    """Whether it is one plain shot with no missing pixel."""
    plain = isinstance(data.operator, CodedSum)
    return plain and torch.equal(data.operator.gram > 0, data.seen > 0)


def mended(data: DataTerm[CodedSum], cube: Tensor) -> DataTerm[CodedSum]:
    """Fill in missing pixels. Behind a measured mask, the video network leaves specks at them."""
    guessed = (1 - data.seen) * data.operator.forward(cube)
    return replace(
        data, snapshot=data.snapshot + guessed, seen=(data.operator.gram > 0).to(data.seen)
    )
