"""Run an unfolded network as a stage, averaged over mirror images of the problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from snapcube.recon.data import DataTerm, batched
from snapcube.recon.driver import Driver
from snapcube.recon.filling import blurred
from snapcube.recon.networks.batching import together
from snapcube.recon.networks.spectral import MOST_BANDS, Refinement, SpectralNetwork
from snapcube.recon.networks.video import VideoNetwork
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.plain import exposures, is_whole, mended, without_optics
from snapcube.recon.recipe import Network
from snapcube.recon.solvers import Step
from snapcube.recon.statistics import cosines
from snapcube.recon.subspace import Factored
from snapcube.sim.compound import Camera, Compound
from snapcube.sim.folded import expand
from snapcube.sim.geometry import Geometry
from snapcube.sim.operator import CodedSum

_LEAST_TRUST = 0.02
_DOUBT_PX = 12.0  # the blur over which the views' variance is judged
_DATA_STEPS, _CAUTION = 3, 100  # after the video network, under real optics; rho per noise squared


@dataclass(frozen=True)
class _View:
    transposed: bool
    flips: tuple[int, ...]

    def into(self, values: Tensor) -> Tensor:
        values = values.mT if self.transposed else values
        return values.flip([axis for axis in self.flips if -axis <= values.ndim])

    def back(self, values: Tensor) -> Tensor:
        values = values.flip(self.flips)
        return values.mT if self.transposed else values


_VIEWS = [
    _View(transposed, flips)
    for pair in (((), (-1, -2)), ((-1,), (-2,)))
    for first in (False, True)
    for transposed, flips in ((first, pair[0]), (not first, pair[1]))
]


def run_network(
    stage: Network,
    data: DataTerm[Camera],
    estimate: Factored,
    wavelengths: Sequence[float],
    driver: Driver,
) -> tuple[Tensor, Tensor | None]:
    """The mean of the network's cubes, as one step of the history.

    For video there is also the ``(y, x)`` variance among them, if there are several.
    """
    if stage.solver == "video-network":
        cube, variance = _video(stage, data, start := estimate.cube(), driver)
    else:
        change = _refined(stage, data, estimate, (wavelengths[0], wavelengths[-1]), driver)
        cube, variance = change.add_(start := estimate.cube()), None
    last = driver.run([Step(cube, residual=data.residual(cube))], Step(start), [0.0])
    return last.estimate, variance


def within_doubt(cube: Tensor, start: Tensor, variance: Tensor, most: float) -> Tensor:
    """``cube``, drawn back to the network's ``start`` where that is the surer of the two.

    The network's squared error is about ``most`` times the variance among its views. Where the
    two cubes differ by more than that, the rest is the other's error.
    """
    apart = (cube - start).square().mean(0)
    doubt, apart = blurred(torch.stack([variance, apart]), _DOUBT_PX)
    return start.lerp(cube, (most * doubt / (apart + 1e-12)).clamp(max=1))


def _video(
    stage: Network, data: DataTerm[Camera], estimate: Tensor, driver: Driver
) -> tuple[Tensor, Tensor | None]:
    """The network takes one whole plain shot. The estimate makes up for what a capture is not."""
    shots = [without_optics(shot, estimate) for shot in exposures(data)]
    shots = shots if is_whole(data) else [mended(shot, estimate) for shot in shots]
    stages = len(_video_network(stage, estimate.device).stages)
    count = max(stage.views, (stage.passes or 0) // stages)
    views = []
    for view in (each for shot in shots for each in islice(_videos(stage, shot), count)):
        driver.on_step()
        views.append(view)
    video, variance = _mean(iter(views), len(views), driver), None
    if len(views) > 1:
        variance = torch.stack([(view - video).square().mean(0) for view in views]).mean(0)
    for _ in range(0 if data.operator is data.operator.nominal else _DATA_STEPS):
        video = data.prox(video, 1e-3 + _CAUTION * data.noise**2)
    return video, variance


def _refined(
    stage: Network,
    data: DataTerm[Camera],
    estimate: Factored,
    span: tuple[float, float],
    driver: Driver,
) -> Tensor:
    """What to add to the estimate. No whole cube is held while the network runs."""
    if (trust := _trust(data.operator)) < _LEAST_TRUST:
        return estimate.coefficients.new_zeros(data.operator.cube_shape)
    capture = Refinement.of(data, estimate.cube(), span)
    change = _mean(_changes(stage, data.operator.nominal, capture, span), stage.views, driver)
    return expand(capture.basis * trust, change)


def _trust(operator: Camera) -> float:
    """The spectral network's correction fades for instruments unlike those that it was trained on.

    It has seen no side camera, and no codes that vary as much with colour as filters make them.
    """
    if isinstance(operator, Compound) and operator.side is not None:
        return 0.0
    bands, rows, columns = operator.cube_shape
    corner = operator.nominal.cropped(slice(0, min(rows, 64)), slice(0, min(columns, 64))).codes
    energies = expand(cosines(bands, 4).T.to(corner), corner).square().sum((1, 2))
    colour = float(energies[1:].sum() / (energies[0] + 1e-12))
    return min(1, MOST_BANDS / bands) ** 2 / max(1, colour) ** 2


def _mean(views: Iterator[Tensor], most: int, driver: Driver) -> Tensor:
    mean = next(views)
    for count, view in enumerate(islice(views, most - 1), 2):
        driver.on_step()
        mean = mean.lerp(view, 1 / count)
    return mean


def check_weights(stage: Network) -> None:
    """Raise now what loading the stage's weights would raise later."""
    (_video_network if stage.solver == "video-network" else _spectral_network)(
        stage, torch.device("cpu")
    )


def _videos(stage: Network, data: DataTerm[CodedSum]) -> Iterator[Tensor]:
    network, codes = _video_network(stage, data.snapshot.device), data.operator.codes
    noise = 0.6 * data.noise  # motion inflates the estimate more than training allowed for
    for index, view in enumerate(_VIEWS):
        view = replace(view, flips=(*view.flips, -3)) if index % 2 else view  # time runs backwards
        operator = Geometry(len(codes)).operator(view.into(codes))
        term = DataTerm(operator, view.into(data.snapshot), view.into(data.seen), noise)
        video = together(
            lambda terms: network(batched(terms, codes.device)), term, network, operator.masks
        )
        yield view.back(video).contiguous()


def _changes(
    stage: Network, operator: CodedSum, capture: Refinement, span: tuple[float, float]
) -> Iterator[Tensor]:
    network = _spectral_network(stage, capture.start.device)
    # The network knows dispersion along x, and a shear that moves the red to the right.
    _, top, _, down, right = operator.places[-1] - operator.places[0]
    mirrors: list[tuple[int, ...]] = [(), (-1, -2), (-1,), (-2,)]
    if operator.is_sheared:
        mirrors = mirrors[1:3] if (down + right < 0) == (span[0] <= span[1]) else mirrors[::3]
    views = [_View(bool(top or down), flips) for flips in mirrors]
    for view in views:
        step = partial(_viewed, view, capture.data_step)
        start, openness = view.into(capture.start), view.into(capture.openness)
        seen = replace(capture, start=start, openness=openness, data_step=step)
        yield view.back(together(network, seen, network, start))


def _viewed(view: _View, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    return view.into(function(view.back(values)))


def _video_network(stage: Network, device: torch.device) -> VideoNetwork:
    return trained(VideoNetwork.sized_for, stage.weights or bundled("video"), device)


def _spectral_network(stage: Network, device: torch.device) -> SpectralNetwork:
    return trained(SpectralNetwork.sized_for, stage.weights or bundled("spectral"), device)
