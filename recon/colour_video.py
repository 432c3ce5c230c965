"""Colour video from behind a Bayer filter, as chroma and luma.

Chroma is smooth, so it can come from the filter's corners, each solved as a grey video of its own.
With the chroma's light taken out, the whole capture is one grey video of the luma. That is solved
at full resolution, so the three colours share its motion and its edges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.data import DataTerm
from snapcube.recon.filling import blurred
from snapcube.sim.compound import Camera, Mosaicked
from snapcube.sim.geometry import Geometry
from snapcube.sim.jit import Array
from snapcube.sim.operator import CodedSum

_PHASES: list[Any] = [(..., slice(y, None, 2), slice(x, None, 2)) for y in (0, 1) for x in (0, 1)]
_SHARP_PX, _SMOOTH_PX = 0.8, 2.2  # the blurs of two estimates of chroma
_COLOUR_EDGE = 0.08  # where those differ by more than this share of the peak, the sharp one counts


@dataclass(frozen=True)
class ColourVideo:
    """Each corner of the filter's cell is a video at half resolution.

    Where optics mix the corners, each colour is a video with missing pixels instead.
    """

    operator: Mosaicked

    def split(self, light: Array) -> list[tuple[Camera, Array]]:
        grey, sites = self.operator.grey, self.operator.sites.numpy()
        if not self._by_phase:
            return [(grey, np.where(site > 0, light, np.nan)) for site in sites]
        codes = grey.nominal.codes
        return [(Geometry(len(codes)).operator(codes[at]), light[at].copy()) for at in _PHASES]

    def solve(
        self, terms: Sequence[DataTerm[Camera]], solver: Callable[[DataTerm[Camera]], Tensor]
    ) -> Tensor:
        """``(frame, channel, y, x)``. ``terms`` are of the parts that ``split`` gave."""
        mosaics = self._joined([solver(term) for term in terms])
        operator = Mosaicked(self.operator.grey.to(mosaics.device), self.operator.sites.to(mosaics))
        chroma = _chroma(mosaics, operator.sites)
        snapshot, seen = (
            self._joined([getattr(term, name) for term in terms]).to(chroma)
            for name in ("snapshot", "seen")
        )
        noise = float(np.mean([term.noise for term in terms]))
        luma = DataTerm(operator.grey, (snapshot - operator.forward(chroma)) * seen, seen, noise)
        return chroma.add_(solver(luma)[:, None])

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        """Each pixel from the part that has its colour."""
        if not self._by_phase:
            sites = self.operator.sites.to(parts[0])
            return torch.stack([part * site for part, site in zip(parts, sites, strict=True)]).sum(
                0
            )
        whole = parts[0].new_empty(*parts[0].shape[:-2], *self.operator.grey.scene_shape)
        for at, part in zip(_PHASES, parts, strict=True):
            whole[at] = part
        return whole

    def on_detector(self, marks: Sequence[Array]) -> Array:
        """Where any of the grey captures has a mark."""
        out = np.zeros(self.operator.grey.snapshot_shape, bool)
        places: list[Any] = _PHASES if self._by_phase else [...] * 3
        for at, marked in zip(places, marks, strict=True):
            out[at] |= marked
        return out

    @property
    def _by_phase(self) -> bool:
        return isinstance(self.operator.grey, CodedSum) and min(self.operator.grey.scene_shape) > 1


def _chroma(mosaics: Tensor, sites: Tensor) -> Tensor:
    """``(frame, channel, y, x)``: each colour less the luma, smooth except at strong edges."""

    def blurred_by(pixels: float) -> Tensor:
        colours = blurred(mosaics[:, None] * sites, pixels) / (blurred(sites, pixels) + 1e-6)
        return colours - (colours.sum(1, keepdim=True) + colours[:, 1:2]) / 4

    smooth = blurred_by(_SMOOTH_PX)
    detail = blurred_by(_SHARP_PX) - smooth
    energy = blurred(detail.square().sum(1, keepdim=True), 1.0)
    return smooth.addcmul_(detail, energy / (energy + _COLOUR_EDGE**2))
