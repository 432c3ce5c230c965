"""Estimate a picture's noise, and remove it by one call of a prior."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.cube import plane_dims
from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.settings import Settings, validated
from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.priors.user import UserPrior
from snapcube.recon.solvers import Prior
from snapcube.sim.runtime import find_device, usual_defaults

PriorLike = str | dict[str, Any] | list[Any]

_USUAL_PEAKS = (1, 255, 65_535)
_SIDE, _MOST_PATCHES, _LEAST_BANDS = 6, 60_000, 6
_LEAST_SHARE = 0.002  # of lone extremes. Fewer are taken for the picture's own highlights.


class _Choice(Settings):
    prior: AnyPrior


@usual_defaults()
def denoise[Image: (np.ndarray, torch.Tensor, xr.DataArray)](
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

    Returns
    -------
    array
        The denoised image, of the same kind and shape.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(snapcube.denoise(noisy, "tv", sigma=10).std() < 2)
    True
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
    if level.ndim and spec and not spec.traits.takes_maps:
        raise InputError(
            f"the prior '{spec.name}' takes no noise map. Give a number, or use snapcube.restore."
        )
    if level.any():
        scale = unit_scale(cube, float(level.median()))
        scaled: Any = level / scale if level.ndim else float(level) / scale
        own: Any = for_one_call(spec, float(level.median()) / scale).make() if spec else prior
        cube = (own if spec else UserPrior(own))(cube / scale, scaled) * scale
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


def like[Image: (np.ndarray, torch.Tensor, xr.DataArray)](image: Image, values: Tensor) -> Image:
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


def estimate_sigma(plane: Tensor) -> float:
    """The deviation of white noise in a ``(y, x)`` picture, in which NaN marks unknown pixels.

    A picture's patches span few directions, so the other eigenvalues of their covariance are the
    noise's. Those are the least ones whose mean is also their median (Chen, Zhu and Heng 2015).
    """
    for side in range(min(_SIDE, *plane.shape), 1, -1):  # smaller patches fit between more gaps
        stride = 1 + int((plane.numel() / _MOST_PATCHES) ** 0.5)
        patches = plane.unfold(0, side, stride).unfold(1, side, stride).reshape(-1, side * side)
        patches = patches[patches.std(1) > 0]  # clipped and blank areas say nothing either
        if len(patches) >= 20 * side * side:
            values = torch.linalg.eigvalsh(patches.double().T.cov()).clamp(min=0)
            for count in range(len(values), 0, -1):
                if values[:count].mean() <= values[:count].quantile(0.5):
                    return float(values[:count].mean().sqrt())
    steps = plane.flatten().diff().abs()
    return float(steps.nanmedian().nan_to_num()) / 0.954 if steps.numel() else 0.0


def estimate_sigmas(cube: Tensor) -> Tensor:
    """One for each plane. Fine texture passes for noise there, but other bands predict it."""
    sigmas = cube.new_tensor([estimate_sigma(plane) for plane in cube])
    pixels = cube.flatten(1)[:, :: 1 + cube[0].numel() // _MOST_PATCHES]
    usable = (pixels.isfinite().float().mean(1) > 0.5) & (sigmas > 0)
    pixels = pixels[usable]
    pixels = pixels[:, pixels.isfinite().all(0)].double()
    bands, count = pixels.shape
    if bands >= _LEAST_BANDS and count > 2 * bands:
        spread = pixels.cov()
        precision = torch.linalg.inv(spread + 1e-12 * spread.trace() * torch.eye(bands).to(spread))
        unpredicted = (count / (count - bands) / precision.diagonal()).sqrt()
        sigmas[usable] = sigmas[usable].minimum(unpredicted.to(sigmas))
    return sigmas


def salt_and_pepper(cube: Tensor, sure: bool) -> Tensor:
    """The values that sit at the cube's extremes, far from what their neighbours agree on.

    Unless ``sure``, none are given if they are rare, or could be the clipped tail of other noise.
    """
    least, most = cube.nan_to_num(torch.inf).min(), cube.nan_to_num(-torch.inf).max()
    extreme, span = (cube == least) | (cube == most), most - least
    usual = torch.stack([_median(plane) for plane in cube])
    distance = (cube - usual).abs()
    wild = distance > 0.35 * span
    lone = (extreme & wild).float().mean()
    if not sure and (lone < _LEAST_SHARE or lone < 2 * (wild & ~extreme).float().mean()):
        return torch.zeros_like(extreme)
    return extreme & (distance > 0.02 * span)


def _median(plane: Tensor) -> Tensor:
    wide = functional.pad(plane[None], [2] * 4, "replicate")[0].unfold(0, 5, 1).unfold(1, 5, 1)
    return torch.cat([strip.flatten(2).nanmedian(2).values for strip in wide.split(64)])
