"""Use a prior by itself, as a denoiser."""

from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from snapcube.cubes.axes import plane_dims
from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.settings import Settings, validated
from snapcube.recon.devices import find_device
from snapcube.recon.method import Checked
from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.restoration.noise import estimate_sigmas
from snapcube.recon.solvers import Prior
from snapcube.sim.usual_torch import usual_defaults

Image = TypeVar("Image", np.ndarray, torch.Tensor, xr.DataArray)
PriorLike = str | dict[str, Any] | list[Any]

_USUAL_PEAKS = (1, 255, 65_535)


class _Choice(Settings):
    prior: AnyPrior


@usual_defaults()
def denoise(
    image: Image,
    prior: PriorLike | Prior = "ffdnet",
    *,
    sigma: float | ArrayLike | None = None,
    weights: str | Path | None = None,
    device: str | torch.device | None = None,
) -> Image:
    """Remove Gaussian noise by one call of a prior, giving floats in the same units.

    Parameters
    ----------
    image
        ``(y, x)``, ``(y, x, 3)`` or ``(plane, y, x)``. A tensor gives a tensor, and a DataArray
        keeps its labels.
    prior
        A prior as it is written in a recipe, or a function ``(cube, sigma) -> cube``.
    sigma
        The noise in the image's units, which is estimated if not given. Most priors take a map.
    weights
        A file in place of the prior's bundled one.
    device
        A torch device. By default it is the image's own.
    """
    values = as_tensor(image)
    if values.ndim not in (2, 3) or not values.numel() or not values.isfinite().all():
        raise InputError(
            f"denoise takes a finite 2-D or 3-D array, but this is {size_text(values.shape)}, or "
            "has NaN."
        )
    spec, axis = None if callable(prior) else prior_spec(prior, weights), plane_axis_of(image)
    cube = planes_of(values, axis).to(
        find_device(device) if device else values.device, torch.float32
    )
    if sigma is None:
        sigma = float(estimate_sigmas(cube.detach()).median())
    level = noise_level(planes_of(sigma, axis) if np.ndim(sigma) == 3 else sigma, cube)
    if level.ndim and spec and not spec.takes_maps:
        raise InputError(
            f"the prior '{spec.name}' takes no noise map. Give a number, or use snapcube.restore."
        )
    if level.any():
        scale = unit_scale(cube, float(level.median()))
        scaled: Any = level / scale if level.ndim else float(level) / scale
        own: Any = for_one_call(spec, float(level.median()) / scale).make() if spec else prior
        cube = (own if spec else Checked(own))(cube / scale, scaled) * scale
    return like(image, (cube.movedim(0, axis) if values.ndim == 3 else cube[0]).to(values.device))


def plane_axis_of(image: Any) -> int:
    """The axis that is named as the planes; else the last, if it is as short as colours are."""
    shape = tuple(np.shape(image))
    if isinstance(image, xr.DataArray) and len(shape) == 3 and (named := plane_dims(image)):
        return image.dims.index(named[0])
    return 2 if len(shape) == 3 and shape[2] in (1, 3, 4) and shape[0] > 4 else 0


def planes_of(values: object, axis: int) -> Tensor:
    """``(plane, y, x)``. A picture is one plane."""
    tensor = as_tensor(values)
    return tensor.movedim(axis, 0) if tensor.ndim == 3 else tensor[(None,) * (3 - tensor.ndim)]


def as_tensor(values: object) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))


def like(image: Image, values: Tensor) -> Image:
    if isinstance(image, Tensor):
        return values
    return image.copy(data=values.numpy()) if isinstance(image, xr.DataArray) else values.numpy()


def prior_spec(prior: PriorLike, weights: str | Path | None) -> PriorSpec:
    if weights is not None:
        prior = {**(prior if isinstance(prior, dict) else {"name": prior}), "weights": weights}
    return validated(_Choice, {"prior": prior}).prior


def for_one_call(spec: PriorSpec, sigma: float) -> PriorSpec:
    defaults = spec.alone(sigma)
    return spec.model_copy(
        update={k: v for k, v in defaults.items() if k not in spec.model_fields_set}
    )


def noise_level(sigma: float | ArrayLike, cube: Tensor) -> Tensor:
    level = as_tensor(sigma).to(cube)
    if not (level.isfinite() & (level >= 0)).all():
        raise InputError("sigma must be zero or more, in the image's own units.")
    if level.shape not in ((), cube.shape, cube.shape[1:], (1, *cube.shape[1:])):
        raise InputError(
            f"the noise map is {size_text(level.shape)}, but the picture is "
            f"{size_text(cube.shape[1:])}. Give a map of that size, or a number."
        )
    return level


def unit_scale(cube: Tensor, sigma: float) -> float:
    """What brings the picture to about [0, 1]: its format's full range, if it fills half of one."""
    smooth = torch.nn.functional.avg_pool2d(cube.detach(), min(4, *cube.shape[1:]))
    top = max(float(smooth.abs().max()), 2.5 * sigma) or 1.0
    return next((peak for peak in _USUAL_PEAKS if 0.5 < top / peak < 1.35), top)
