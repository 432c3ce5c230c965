"""Colour video from behind a Bayer filter, as chroma and luma.

Chroma is smooth, so it can come from the filter's corners, each solved as a grey video of its own.
With the chroma's light taken out, the whole capture is one grey video of the luma. That is solved
at full resolution, so the three colours share its motion and its edges.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from snapcube.recon.data import DataTerm
from snapcube.recon.driver import STOPS, Driver
from snapcube.recon.filling import blurred
from snapcube.recon.subspace import Factored
from snapcube.sim.operators.base import Operator

MOST_PASSES = 5  # through the recipe: the four corners, and the luma
_SHARP_PX, _SMOOTH_PX = 0.8, 2.2  # the blurs of two estimates of chroma
_COLOUR_EDGE = 0.08  # where those differ by more than this share of the peak, the sharp one counts


def solve_colour(
    operator: Operator,
    terms: Sequence[DataTerm[Operator]],
    solve_grey: Callable[[DataTerm[Operator]], Factored],
    driver: Driver,
) -> Tensor:
    """``(frame, channel, y, x)``, from the ``terms`` of the operator's grey captures."""
    assert operator.sites is not None
    videos, stops = zip(*((solve_grey(term).cube(), driver.stop) for term in terms), strict=True)
    chroma = _chroma(operator.joined(videos), operator.sites)
    snapshot = operator.joined([term.snapshot for term in terms])
    seen = operator.joined([term.seen for term in terms])
    noise = float(np.mean([term.noise for term in terms]))
    coloured = operator.forward(chroma)
    rest = DataTerm(operator.grey, (snapshot - coloured) * seen, seen, noise)
    if terms[0].variance is not None:
        rest = replace(rest, variance=operator.joined([_or(t.variance, t.seen) for t in terms]))
    if any(term.at_least is not None for term in terms):
        bounds = operator.joined([_or(term.at_least, 0 * term.seen) for term in terms])
        rest = replace(rest, at_least=(bounds - coloured).clamp(min=0) * (bounds > 0))
    luma = solve_grey(rest).cube()
    # The luma's bound says nothing of the chroma's error.
    driver.stop, driver.error_bound = max(*stops, driver.stop, key=STOPS.index), math.nan
    return chroma.add_(luma[:, None])


def _or(given: Tensor | None, default: Tensor) -> Tensor:
    return default if given is None else given


def _chroma(mosaics: Tensor, sites: Tensor) -> Tensor:
    """``(frame, channel, y, x)``: each colour less the luma, smooth except at strong edges."""

    def blurred_by(pixels: float) -> Tensor:
        colours = blurred(mosaics[:, None] * sites, pixels) / (blurred(sites, pixels) + 1e-6)
        return colours - (colours.sum(1, keepdim=True) + colours[:, 1:2]) / 4

    smooth = blurred_by(_SMOOTH_PX)
    detail = blurred_by(_SHARP_PX) - smooth
    energy = blurred(detail.square().sum(1, keepdim=True), 1.0)
    return smooth.addcmul_(detail, energy / (energy + _COLOUR_EDGE**2))
