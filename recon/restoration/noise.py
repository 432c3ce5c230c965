"""Estimate a picture's noise, and find salt and pepper."""

import torch
from torch import Tensor
from torch.nn import functional

_SIDE, _MOST_PATCHES, _LEAST_BANDS = 6, 60_000, 6
_LEAST_SHARE = 0.002  # of lone extremes. Fewer are taken for the picture's own highlights.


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
