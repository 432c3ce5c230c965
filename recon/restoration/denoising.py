"""Use a prior by itself, as a denoiser."""

from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.settings import Settings, validated
from snapcube.recon.devices import find_device
from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.restoration.noise import estimate_sigmas

Image = TypeVar("Image", np.ndarray, torch.Tensor, xr.DataArray)
PriorLike = str | dict[str, Any] | list[Any]

_USUAL_PEAKS = (1, 255, 65_535)


class _Choice(Settings):
    prior: AnyPrior


def denoise(
    image: Image,
    prior: PriorLike = "ffdnet",
    *,
    sigma: float | ArrayLike | None = None,
    weights: str | Path | None = None,
    device: str | torch.device | None = None,
) -> Image:
    """Remove Gaussian noise from ``(y, x)`` or ``(plane, y, x)``, giving floats in the same units.

    ``sigma`` is in those units too, and is estimated if not given. For most priors it may be a
    map. ``prior`` is written as in a recipe. A tensor gives a tensor, and a DataArray keeps its
    labels.
    """
    values = as_tensor(image)
    if values.ndim not in (2, 3) or not values.numel() or not values.isfinite().all():
        raise InputError(
            f"denoise takes a finite 2-D or 3-D array, but this is {size_text(values.shape)}, or "
            "has NaN."
        )
    spec = prior_spec(prior, weights)
    cube = values.reshape(-1, *values.shape[-2:]).to(
        find_device(device) if device else values.device, torch.float32
    )
    if sigma is None:
        sigma = float(estimate_sigmas(cube.detach()).median())
    level = noise_level(sigma, cube)
    if level.ndim and not spec.takes_maps:
        raise InputError(
            f"the prior '{spec.name}' takes no noise map. Give a number, or use snapcube.restore."
        )
    if level.any():
        scale = unit_scale(cube, float(level.median()))
        scaled: Any = level / scale if level.ndim else float(level) / scale
        cube = (
            for_one_call(spec, float(level.median()) / scale).make()(cube / scale, scaled) * scale
        )
    return like(image, cube.reshape(values.shape).to(values.device))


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
