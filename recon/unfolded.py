"""A recipe's stage that runs an unfolded network, averaged over mirror images of the problem."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from snapcube.cubes.settings import Settings, Whole, Word
from snapcube.recon.data import DataTerm, batched, shots_of, usual_gram, without_optics
from snapcube.recon.driver import Driver
from snapcube.recon.filling import blurred
from snapcube.recon.networks.execution import together
from snapcube.recon.networks.refinement import DataStep, Refinement, refinement
from snapcube.recon.networks.spectral import SpectralNetwork
from snapcube.recon.networks.video import VideoNetwork
from snapcube.recon.networks.views import VIEWS, View
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.solvers import Step
from snapcube.recon.stages import Keep, Needs, State
from snapcube.recon.subspace import Factored
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.subspace import cosines, expand

_LEAST_TRUST, _MOST_BANDS = 0.02, 64  # for a spectral network of version 0.1
_SLACK, _DISTRUST_PX = 0.05, 3.0  # of the snapshot; the blur over which a miss is judged
_DATA_STEPS, _CAUTION = 3, 100  # after the video network, under real optics; rho per noise squared


class Network(Settings):
    """A stage that runs an unfolded network.

    Attributes
    ----------
    solver
        ``video-network`` or ``spectral-network``.
    weights
        A file in place of the bundled one, relative to the recipe.
    views
        The number of mirror images of the problem that are solved and averaged.
    passes
        The video network takes more views, while their stages add up to at most this.
    keep
        The result is mixed with this share of the stage's start.
    """

    kinds: ClassVar[tuple[str, ...]]  # of the instruments that it serves
    refines: ClassVar[bool]  # whether it has any use for an earlier stage's estimate
    subspace: ClassVar[None] = None

    solver: Annotated[str, Word]
    weights: Path | None = None
    views: Annotated[Whole, Field(ge=1, le=8)] = 1
    passes: Annotated[Whole, Field(ge=1)] | None = None
    keep: Keep = 0.0

    def runs_at(self, noise: float) -> bool:
        return True

    def needs(self, planes: int) -> Needs:
        """What the stage takes, on a cube of so many planes."""
        raise NotImplementedError

    def network(self, device: torch.device) -> nn.Module:
        """The network, with its weights."""
        raise NotImplementedError

    def cubes(self, state: State) -> list[Tensor]:
        """The network's cube, and then the result of each step that follows it."""
        raise NotImplementedError

    def run(self, state: State, number: int, name: str) -> None:
        """Improve the state's estimate."""
        steps = [Step(cube, residual=state.data.residual(cube)) for cube in self.cubes(state)]
        last = state.driver.run(name, steps, Step(state.estimate.cube()), [0.0] * len(steps))
        state.estimate, state.memories = Factored(None, last.estimate), {}


class VideoStage(Network):
    """The video network takes one shot, through ideal optics and with no pixel missing.

    For any other capture, a TV solution stands in for what is missing or blurred.
    """

    kinds, refines = ("video",), False

    def needs(self, planes: int) -> Needs:
        return Needs(1 + _DATA_STEPS, 32, 260 * planes, ("gap-tv", "admm-tv"))

    def network(self, device: torch.device) -> VideoNetwork:
        return trained(VideoNetwork.sized_for, self.weights or bundled("video"), device)

    def cubes(self, state: State) -> list[Tensor]:
        data, ideal = state.data, state.data.operator.is_diagonal
        if not (whole := ideal and torch.equal(data.operator.gram > 0, data.seen > 0)):
            state.estimate = state.guide("gap-tv" if ideal else "admm-tv")
        estimate = state.estimate.cube()
        count = max(self.views, (self.passes or 0) // len(self.network(estimate.device).stages))
        views = []
        for shot in (without_optics(each, estimate) for each in shots_of(data)):
            for view in islice(self._videos(shot if whole else _filled(shot, estimate)), count):
                state.driver.on_step()
                views.append(view)
        videos, state.network = [_mean(iter(views), len(views), state.driver)], None
        for _ in range(0 if ideal else _DATA_STEPS):
            videos.append(data.prox(videos[-1], 1e-3 + _CAUTION * data.noise**2))
        # A flash far brighter than anything in training can upset the network.
        if (share := _distrust(data, videos[-1])) is not None:
            rival = state.guide("gap-tv" if ideal else "admm-tv").cube()
            videos[-1] = rival.lerp(videos[-1], 1 - share)
        elif len(views) > 1:
            variance = torch.stack([(view - videos[0]).square().mean(0) for view in views]).mean(0)
            state.network = videos[-1], variance
        return videos

    def _videos(self, data: DataTerm[CodedSum]) -> Iterator[Tensor]:
        network, codes = self.network(data.snapshot.device), data.operator.codes
        noise, snapshot = data.noise, data.snapshot
        if not torch.equal(usual := usual_gram(data.operator), gram := data.operator.gram):
            dimming = torch.where(usual < gram, data.mean_gram / gram.clamp(min=1e-30), 1).sqrt()
            codes, snapshot = codes * dimming, snapshot * dimming
        for index, view in enumerate(VIEWS):
            view = replace(view, flips=(*view.flips, -3)) if index % 2 else view  # time reversed
            operator = CodedSum.of_codes(view.into(codes))
            term = DataTerm(operator, view.into(snapshot), view.into(data.seen), noise)
            video = together(
                lambda terms: network(batched(terms, codes.device)), term, network, operator.masks
            )
            yield view.back(video).contiguous()


class SpectralStage(Network):
    """The spectral network corrects an estimate, in the span of a few spectra."""

    kinds, refines = ("sd-cassi", "dd-cassi"), True

    def needs(self, planes: int) -> Needs:
        sizes = self.network(torch.device("cpu")).sizes
        growth = max(sizes.spectra / 8, sizes.width / 48)  # over the network that was measured
        return Needs(1, 32, 16 * planes + round(850 * growth))

    def network(self, device: torch.device) -> SpectralNetwork:
        return trained(SpectralNetwork.sized_for, self.weights or bundled("spectral"), device)

    def cubes(self, state: State) -> list[Tensor]:
        data, span = state.data, (state.wavelengths[0], state.wavelengths[-1])
        sizes = self.network(data.snapshot.device).sizes
        if (trust := 1 if sizes.general else _trust(data.operator)) < _LEAST_TRUST:
            return [state.estimate.cube()]
        capture = refinement(data, state.estimate.cube(), span, sizes.spectra, sizes.general)
        change = _mean(
            self._changes(data.operator.nominal, capture, span), self.views, state.driver
        )
        return [expand(capture.basis[0] * trust, change).add_(state.estimate.cube())]

    def _changes(
        self, operator: CodedSum, capture: Refinement[DataStep], span: tuple[float, float]
    ) -> Iterator[Tensor]:
        network = self.network(capture.start.device)
        # The network knows dispersion along x, and a shear that moves the red to the right.
        _, top, _, down, right = operator.places[-1] - operator.places[0]
        mirrors: list[tuple[int, ...]] = [(), (-1, -2), (-1,), (-2,)]
        if operator.is_sheared:
            mirrors = mirrors[1:3] if (down + right < 0) == (span[0] <= span[1]) else mirrors[::3]
        for view in (View(bool(top or down), flips) for flips in mirrors):
            seen = capture.viewed(view)
            yield view.back(together(network, seen, network, seen.start))


NETWORKS = {"video-network": VideoStage, "spectral-network": SpectralStage}


def _distrust(data: DataTerm[Operator], video: Tensor) -> Tensor | None:
    """``(y, x)``, up to one where it misses the snapshot by more than noise and the usual slack.

    A wild video may fit by its negative light, so that counts only as far as the snapshot has some.
    """
    misses, variance = data.residual(video.clamp(min=0)).square(), data.ridge(data.noise**2)
    excused = (_SLACK * data.snapshot).square() + 16 * data.snapshot.clamp(max=0).square()
    excused = excused + 4 * variance * data.seen
    if misses.sum() <= excused.sum():
        return None
    both = torch.stack([data.operator.adjoint(each).mean(0) for each in (misses, excused)])
    misses, excused = blurred(both, _DISTRUST_PX)
    return torch.clamp(misses / (excused + 1e-30) - 1, 0, 1)


def _filled(data: DataTerm[CodedSum], cube: Tensor) -> DataTerm[CodedSum]:
    """With missing pixels guessed. Behind a measured mask, the network leaves specks at them."""
    snapshot = data.snapshot + (1 - data.seen) * data.operator.forward(cube)
    return replace(data, snapshot=snapshot, seen=(data.operator.gram > 0).to(data.seen))


def _trust(operator: Operator) -> float:
    """The correction of a network of version 0.1 fades for instruments that are strange to it.

    It has seen no side camera, one shot only, and no codes that vary as much with colour as
    filters make them.
    """
    if operator.side is not None or len(operator.shots) > 2:
        return 0.0
    bands, rows, columns = operator.cube_shape
    corner = operator.nominal.cropped(slice(0, min(rows, 64)), slice(0, min(columns, 64))).codes
    energies = expand(cosines(bands, 4).T.to(corner), corner).square().sum((1, 2))
    colour = float(energies[1:].sum() / (energies[0] + 1e-12))
    return min(1, _MOST_BANDS / bands) ** 2 / max(1, colour) ** 2


def _mean(views: Iterator[Tensor], most: int, driver: Driver) -> Tensor:
    mean = next(views)
    for count, view in enumerate(islice(views, most - 1), 2):
        driver.on_step()
        mean = mean.lerp(view, 1 / count)
    return mean
