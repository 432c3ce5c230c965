"""The plain start: the snapshot over the snapshot of a white scene, copied to every plane."""

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.recon.plain import exposures
from snapcube.sim.compound import Camera


def grey_estimate(data: DataTerm[Camera]) -> Tensor:
    """``(y, x)``: the scene if all its planes were alike. Dim pixels follow their neighbours."""
    data = exposures(data)[0]
    operator, both = (
        data.operator.nominal,
        torch.stack([data.snapshot, data.operator.flat * data.seen]),
    )
    if operator.is_sheared:
        rows, columns = operator.scene_shape
        windows = [both[..., y : y + rows, x : x + columns] for y, x in operator.places[:, 3:]]
        both = sum(windows[1:], windows[0])
    wide = functional.pad(both, (1, 1, 1, 1))
    wide = wide[..., :-2] + wide[..., 1:-1] + wide[..., 2:]
    around = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    light, flat = torch.add(both, around, alpha=0.02) + 1e-4 * both.mean((-2, -1), keepdim=True)
    return light / flat.clamp(min=1e-30)  # type: ignore[no-any-return]
