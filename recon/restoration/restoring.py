"""``restore``: from a user's picture and options to a task, and back."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from snapcube.cubes.errors import InputError, check_size, size_text, suggestion
from snapcube.cubes.io.source_image import cast
from snapcube.cubes.labels import enlarged_coords
from snapcube.recon.filling import filled
from snapcube.recon.networks.weights import bundled
from snapcube.recon.priors.combined import Across
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.priors.user import UserPrior
from snapcube.recon.restoration import denoising, tasks
from snapcube.recon.restoration.denoising import PriorLike
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.learned import SCALES
from snapcube.sim.operators.bayer import bayer_sites
from snapcube.sim.runtime import find_device, usual_defaults

log = logging.getLogger(__name__)

MOST_VALUES = 2**28  # of the result
MOST_STEPS = 1000
# Each task, and the option that only it takes.
TASKS = {
    "denoise": "impulses",
    "inpaint": "mask",
    "demosaic": "pattern",
    "deblur": "psf",
    "upscale": "scale",
}


@usual_defaults()
def restore[Image: (np.ndarray, Tensor, xr.DataArray)](
    image: Image,
    task: str = "denoise",
    *,
    prior: PriorLike | Prior = "ffdnet",
    sigma: float | ArrayLike | None = None,
    mask: ArrayLike | None = None,
    pattern: str | None = None,
    psf: float | ArrayLike | None = None,
    scale: int | None = None,
    impulses: bool | None = None,
    steps: int | None = None,
    weights: str | Path | None = None,
    device: str | torch.device = "cpu",
) -> Image:
    """Denoise, inpaint, demosaic, deblur or upscale a picture or a cube.

    Each task is an operator H, and the picture is taken to be :math:`y = Hx + n`. It is solved by
    plug-and-play steps, as a snapshot is.

    Parameters
    ----------
    image
        ``(y, x)``, ``(y, x, 3)`` or ``(plane, y, x)``. NaN marks a missing pixel.
    task
        ``"denoise"``, ``"inpaint"``, ``"demosaic"``, ``"deblur"`` or ``"upscale"``.
    prior
        A prior as it is written in a recipe, or a function ``(cube, sigma) -> cube``. ``upscale``
        also takes ``"csc-sr"``.
    sigma
        The noise in the image's units, or a map of it. By default it is estimated for ``denoise``
        and ``deblur``, and is otherwise zero.
    mask
        For ``inpaint``: not zero at the missing pixels.
    pattern
        For ``demosaic``: the Bayer cell row by row, ``"rggb"`` by default.
    psf
        For ``deblur``: a kernel, or a Gaussian's sigma in pixels.
    scale
        For ``upscale``: a whole number, 2 by default.
    impulses
        For ``denoise``: whether there is salt and pepper. By default it is detected.
    steps
        Fewer than the task's own are faster, and less exact.
    weights
        A file in place of the prior's bundled one.
    device
        A torch device, such as ``"cuda"``.

    Returns
    -------
    array
        The restored image, of the input's kind and type of number.

    References
    ----------
    Venkatakrishnan, Bouman and Wohlberg (2013), "Plug-and-Play priors for model based
    reconstruction".

    Examples
    --------
    >>> snapcube.restore(np.ones((16, 16), "uint8"), "upscale", scale=3, prior="tv").shape
    (48, 48)
    """
    own = {"impulses": impulses, "mask": mask, "pattern": pattern, "psf": psf, "scale": scale}
    if task not in TASKS:
        raise InputError(f"unknown task '{task}'. {suggestion(task, TASKS)}")
    if stray := [key for key, value in own.items() if value is not None and key != TASKS[task]]:
        raise InputError(f"'{stray[0]}' has no meaning for the task {task}. Remove it.")
    if steps is not None and steps not in range(1, MOST_STEPS + 1):
        raise InputError(f"steps is {steps}. Give a whole number from 1 to {MOST_STEPS}.")
    scale = (2 if scale is None else scale) if task == "upscale" else 1
    layout = _Layout.of(image, task, scale)
    cube = layout.planes(image).to(find_device(device), torch.float32)
    cube = torch.where(cube.isfinite(), cube, torch.nan)
    if task == "inpaint":
        cube = _masked(cube, None if mask is None else layout.planes(mask))
    elif task == "denoise" and impulses is not False:
        if (wrong := denoising.salt_and_pepper(cube, bool(impulses))).any():
            log.info("Taking %.1f%% of the values as salt and pepper.", 100 * wrong.float().mean())
        cube = cube.masked_fill(wrong, torch.nan)
    if not cube.isfinite().any():
        raise InputError("every pixel is missing. Check the picture, and the mask's sense.")
    present = cube.isfinite().flatten(1).any(1)
    if not present.all() and task != "inpaint" and (sigma is None or np.ndim(sigma) < 3):
        cube = cube[present]  # a band with no data stays one
    gains, level = _noise(cube, sigma, layout, estimated=task in ("denoise", "deblur"))
    unit = denoising.unit_scale(filled(cube * gains), float(level.median()))
    cube, noise = cube * gains / unit, level / unit if level.ndim else float(level) / unit
    upscaler = None
    if task == "upscale" and prior == "csc-sr":
        if scale not in SCALES:
            raise InputError(f"csc-sr enlarges by 2, 3 or 4, not {scale}. Choose another prior.")
        prior, upscaler = (lambda values, _: values), Path(weights or bundled("csc-sr"))
    spec = None if callable(prior) else denoising.prior_spec(prior, weights)

    clean: Tensor
    with torch.no_grad():
        direct = not level.ndim or (spec and spec.traits.takes_maps)
        if task == "denoise" and direct and cube.isfinite().all():
            spec = spec and denoising.for_one_call(spec, float(level.median()) / unit)
            given: Any = noise
            clean = _made(spec, prior, level.ndim < 3)(cube, given) if level.any() else cube
        else:
            problem = _task(task, cube, noise, own[TASKS[task]], scale, upscaler)
            clean = problem.solve(_made(spec, prior, True), steps)
    clean = clean * unit / gains
    if len(clean) < len(present):
        clean = clean.new_full((len(present), *clean.shape[1:]), torch.nan).index_put_(
            (present,), clean
        )
    return layout.like(image, clean.cpu())


@dataclass(frozen=True)
class _Layout:
    """How the user's arrays lie, and how the result is to."""

    plane_axis: int
    scale: int
    coloured: bool  # whether the task makes colour of a grey input

    @classmethod
    def of(cls, image: Any, task: str, scale: int) -> _Layout:
        shape = tuple(np.shape(image))
        if len(shape) not in (2, 3) or not all(shape):
            raise InputError(f"a picture is a 2-D or 3-D array, but this is {size_text(shape)}.")
        if not (isinstance(scale, int | np.integer) and 1 <= scale <= 16):
            raise InputError(f"the scale is {scale}. Give a whole number from 1 to 16.")
        check_size((*shape[:-1], shape[-1] * scale**2), MOST_VALUES)
        colour_last = task == "demosaic" and len(shape) == 2 and isinstance(image, np.ndarray)
        return cls(2 if colour_last else denoising.plane_axis_of(image), scale, task == "demosaic")

    def planes(self, values: object) -> Tensor:
        return denoising.planes_of(values, self.plane_axis)

    def like[Image: (np.ndarray, Tensor, xr.DataArray)](self, image: Image, cube: Tensor) -> Image:
        flat = np.ndim(image) == 2 and not self.coloured
        values = cube[0] if flat else cube.movedim(0, self.plane_axis)
        if isinstance(image, Tensor):
            return torch.from_numpy(
                cast(values.numpy(), image[:0].cpu().detach().numpy().dtype)
            ).to(image.device)
        array = cast(values.numpy(), np.asarray(image[:0]).dtype)
        if not isinstance(image, xr.DataArray):
            return array
        source = image.squeeze(drop=True) if self.coloured else image
        planes = source.dims[self.plane_axis] if source.ndim == 3 else None
        sides: list[Any] = [dim for dim in source.dims if dim != planes]
        coords = enlarged_coords(source, sides, self.scale)
        dims = ("band", *sides) if self.coloured else source.dims
        return xr.DataArray(array, coords, dims, image.name, image.attrs)


def _masked(cube: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        if cube.isfinite().all():
            raise InputError("nothing is missing. Give a mask that is not zero where pixels are.")
        return cube
    if mask.shape not in (cube.shape, (1, *cube.shape[1:])):
        raise InputError(
            f"the mask is {size_text(mask.squeeze(0).shape)}, but the picture is "
            f"{size_text(cube.squeeze(0).shape)}. Give a mask of that size."
        )
    return cube.masked_fill(mask.to(cube) != 0, torch.nan)


def _noise(
    cube: Tensor, sigma: float | ArrayLike | None, layout: _Layout, estimated: bool
) -> tuple[Tensor, Tensor]:
    """Gains that give the planes one level of noise, and that level."""
    gains = cube.new_ones(1, 1, 1)
    if sigma is not None:
        level = denoising.noise_level(
            layout.planes(sigma).squeeze(0) if np.ndim(sigma) else sigma, cube
        )
        return gains, level
    if not estimated:
        return gains, cube.new_zeros(())
    each = denoising.estimate_sigmas(cube)
    level = each.median()
    log.info("The noise is estimated at %.3g.", level)
    if len(cube) > 3 and level:
        gains = (level / each).clamp(0.1, 10)[:, None, None]
    return gains, level


def _made(spec: PriorSpec | None, prior: Any, across: bool) -> Prior:
    """A user's own prior gets the planes as they are, and so does one that joins them itself."""
    if spec is None:
        return UserPrior(prior)
    return (
        Across(spec.make(), spec.make()) if across and not spec.traits.joins_planes else spec.make()
    )


def _task(
    task: str, cube: Tensor, noise: float | Tensor, option: Any, scale: int, upscaler: Path | None
) -> tasks.Restoration:
    if task in ("denoise", "inpaint"):
        return tasks.inpainting(cube, noise)
    if isinstance(noise, Tensor):
        raise InputError(f"the task {task} takes no noise map. Give sigma as a number.")
    if task == "upscale":
        return tasks.upscaling(cube, scale, noise, upscaler)
    if task == "deblur":
        return tasks.deblurring(cube, _kernel(option, cube), noise)
    if len(cube) != 1 or min(cube.shape[1:]) < 2:
        raise InputError(f"a mosaic is one grey picture, but this is {size_text(cube.shape)}.")
    sites = bayer_sites(option or "rggb", slice(0, cube.shape[1]), slice(0, cube.shape[2]))
    return tasks.demosaicking(cube, sites.to(cube), noise)


def _kernel(psf: float | ArrayLike | None, cube: Tensor) -> Tensor:
    if psf is None:
        raise InputError(
            "deblur needs the blur. Give psf: a kernel, or a Gaussian's sigma in pixels."
        )
    taps = denoising.as_tensor(psf).to(cube)
    if not taps.ndim and 0 < taps <= 64:
        reach = int(3.5 * taps + 1)
        line = (-0.5 * (torch.arange(-reach, reach + 1).to(cube) / taps) ** 2).exp()
        taps = torch.outer(line, line)
    if taps.ndim != 2 or not taps.isfinite().all() or not taps.sum() > 0 or max(taps.shape) > 512:
        raise InputError(
            "psf must be a 2-D kernel with a positive sum and at most 512 pixels a side, or a "
            "Gaussian's sigma from 0 to 64 pixels."
        )
    return taps / taps.sum()
