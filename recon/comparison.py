"""Decide, place by place, which of two cubes explains a snapshot better."""

import math

import torch
from torch import Tensor

from snapcube.recon.cells import CELL, cells_of, pixels_of
from snapcube.recon.data import DataTerm, shots_of
from snapcube.recon.filling import blurred, neighbours
from snapcube.sim.operators.base import Operator

_NEAR, _FAR, _POOL = 5.0, 32.0, 0.25  # pixels over which evidence is weighed, and the far weight
_LEAD = 0.3  # the rival's lead in log error, at which it gets half of a voxel
_SURE = 0.1  # the further lead that multiplies its odds by e
_SHOTS = 2  # the lead that it is given once there is a shot for each band
_BANDS = 0.15  # and that it loses for each doubling of many bands, with which it can fit anything
_FLAWS = 0.5  # and on a rig with undeclared flaws, which it would explain as light


def rivals_share(data: DataTerm[Operator], cube: Tensor, rival: Tensor, flawed: bool) -> Tensor:
    """For each voxel, from zero to one.

    Each reading is predicted from the spectra of the pixels around its source, which other cells
    of the mask measured. A wrong spectrum fits its own reading, but not its neighbours' readings.
    """
    shot = shots_of(data)[0]
    floor = 0.002 * float(shot.operator.flat.mean())
    errors = [shot.residual(neighbours(each).mul_(0.25)).abs() + floor for each in (cube, rival)]
    weight = (shot.snapshot.clamp(min=0) + 10 * floor) * shot.seen
    cells = cells_of(torch.stack([(errors[0] / errors[1]).log() * weight, weight]))
    lead, weight = blurred(cells, _NEAR / CELL) + _POOL * blurred(cells, _FAR / CELL)
    lead = lead / (weight + 1e-20) + _SHOTS * (1 - unmeasured(data))
    lead -= _FLAWS * flawed + _BANDS * math.log2(max(len(cube) / 32, 1))
    share = ((lead - _LEAD) / _SURE).sigmoid()
    nominal = shot.operator.nominal
    return nominal.unshear(pixels_of(share[None], nominal.snapshot_shape)[0])


def unmeasured(data: DataTerm[Operator]) -> float:
    """About one for one shot. It falls as shots are added, and so does the need for a prior."""
    return max(1 - (len(data.operator.shots) - 1) / data.operator.cube_shape[0], 0.1)
