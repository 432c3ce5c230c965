"""``solve``: the one path from a snapshot to a cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from snapcube.cubes.cube import as_labelled
from snapcube.cubes.errors import InputError, size_text, suggestion
from snapcube.recon.colour_video import solve_colour
from snapcube.recon.data import DataTerm, grey_estimate, least_squares_estimate
from snapcube.recon.driver import Driver, Record, Stop
from snapcube.recon.preprocess import (
    Levels,
    Readings,
    data_terms,
    estimate_levels,
    without_dim_pixels,
)
from snapcube.recon.priors.user import UserPrior, afresh
from snapcube.recon.recipe import KINDS, Recipe, RecipeLike, resolve_recipe
from snapcube.recon.solvers import Prior, admm
from snapcube.recon.stages import State, Watch
from snapcube.recon.subspace import Factored, Spectra
from snapcube.recon.unfolded import Network
from snapcube.sim.instrument import Instrument, InstrumentOperator
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.user import ForwardAndAdjoint, UserOperator
from snapcube.sim.runtime import find_device, release_blocks, this_threads, usual_defaults


@dataclass(frozen=True)
class Solution:
    """What ``solve`` found. ``numpy.asarray(solution)`` is its cube, as is ``solution["cube"]``.

    Attributes
    ----------
    cube
        ``(plane, y, x)``, in the scene's units. It is a tensor if the snapshot was one.
    levels
        The scale, the dark level and the noise that were used.
    spectra
        What each stage in a subspace fitted its basis to.
    hot
        True at the pixels of the first picture that were left out as hot.
    stages
        The name of each stage that ran, in order, as ``recipe: solver``.
    history
        For each step: ``stage`` (from 1), ``sigma``, and the relative ``residual`` and ``change``.
    stop
        ``"converged"``, ``"finished"`` or ``"unsettled"``.
    rate
        The factor by which the last steps shrank. It is NaN unless sigma was fixed for six.
    error_bound
        A proved RMS distance from the iteration's fixed point, in the cube's units, or NaN.
    """

    cube: Any
    levels: Levels
    spectra: Spectra
    hot: Array
    stages: list[str]
    history: list[Record]
    stop: Stop
    rate: float
    error_bound: float

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(torch.as_tensor(self.cube).cpu().numpy(), dtype, copy=copy)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@usual_defaults()
def solve(
    snapshot: ArrayLike | Tensor,
    operator: ForwardAndAdjoint | Instrument,
    recipe: RecipeLike = "default",
    *,
    prior: Prior | None = None,
    weights: str | Path | None = None,
    noise: ArrayLike | None = None,
    saturated: ArrayLike | None = None,
    kind: str = "other",
    device: str | torch.device | None = None,
    levels: Levels | None = None,
    spectra: Spectra | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> Solution:
    r"""Reconstruct one cube from one snapshot, on plain arrays.

    The snapshot is taken to be :math:`y = Hx + n`, with noise :math:`n`. It is scaled so that the
    cube lies in about [0, 1]. The recipe's stages then alternate between fitting :math:`y` and
    applying a prior. ``reconstruct`` adds the detector, labels and tiles to this function.

    Parameters
    ----------
    snapshot
        An array or a tensor, shaped as ``forward`` gives it. NaN marks a missing pixel.
    operator
        H: ``instrument.operator``, or any object with ``forward(cube)`` and ``adjoint(snapshot)``.
        Your own may work on NumPy arrays or on tensors, and must pass ``dot_test``.
    recipe
        A shipped name, a YAML file, or a dictionary of the same keys.
    prior
        Your own denoiser ``(cube, sigma) -> cube``, in place of the recipe's priors.
    weights
        A weights file, in place of the recipe's bundled one.
    noise
        The noise's standard deviation, in the snapshot's units: one value, or one for each pixel.
        By default it is estimated.
    saturated
        True at the pixels whose light was at least what they read.
    kind
        For your own operator, which of the recipe's lists of stages to run. The unfolded networks
        need an instrument's operator, and ``"other"`` has none of them.
    device
        A torch device. By default it is the snapshot's own.
    levels, spectra
        Those of an earlier solution, to use in place of this snapshot's own. The tiles of one
        capture share them in this way.
    on_step
        Is called after each step. It may raise an error to stop the work.

    Returns
    -------
    Solution
        The ``cube``, with the history of its steps.

    Raises
    ------
    InputError
        If the snapshot, the operator and the recipe do not suit each other.
    WorkError
        If the iteration diverges.

    References
    ----------
    Venkatakrishnan, Bouman and Wohlberg (2013), "Plug-and-Play priors for model based
    reconstruction".

    Examples
    --------
    >>> operator = snapcube.load_instrument("cacti").operator
    >>> snapshot = operator.forward(torch.ones(8, 32, 32))
    >>> snapcube.solve(snapshot, operator, "fast").cube.shape
    torch.Size([8, 32, 32])
    """
    light, linear, kind, wavelengths = _bound(snapshot, operator, kind)
    readings = Readings.of(light, saturated, noise)
    if not linear.is_coded:
        readings = readings.mapped(lambda values: values.reshape(1, -1))
    recipe = resolve_recipe(recipe, kind, prior, weights)
    if not linear.is_coded and any(isinstance(stage, Network) for stage in recipe.stages or ()):
        raise InputError(f"the networks of '{recipe.name}' need an instrument. Leave kind out.")
    where = this_threads(find_device(device or getattr(snapshot, "device", "cpu")))
    levels = levels or estimate_levels(readings, linear, dark=recipe.estimate_dark)
    scaled = replace(levels, peak=recipe.peak * levels.exposure) if recipe.peak else levels
    terms, hot = data_terms(readings, linear, scaled, recipe.drop_hot_pixels)
    whole, driver, spectra = [t.to(where) for t in terms], Driver(1, on_step), dict(spectra or {})
    terms = [without_dim_pixels(term, scaled) for term in whole]
    run = partial(run_stages, recipe=recipe, driver=driver, wavelengths=wavelengths)
    with torch.no_grad():
        if len(terms) == 1:
            cube = run(terms[0], spectra=spectra).cube()
        else:
            cube = solve_colour(linear.to(where), terms, run, driver)
        if recipe.finish and linear.is_coded and not levels.signed:
            data = terms[0] if levels.dark else whole[0]  # an undeclared level is never quite even
            cube = recipe.finish.run(data, cube, driver, recipe.name, levels)
    driver.accept(cube, max(term.size / float(term.mean_gram) ** 0.5 for term in whole))
    unit = scaled.peak / levels.exposure
    cube = cube.mul_(unit) if levels.signed else cube.mul_(unit).clamp_(min=0)
    bound = driver.error_bound * unit / cube.numel() ** 0.5
    result = cube if isinstance(snapshot, Tensor) else cube.cpu().numpy()
    steps = driver.stages, driver.history, driver.stop, driver.rate
    return Solution(result, levels, spectra, hot, *steps, bound)


def run_stages(
    data: DataTerm[Operator],
    recipe: Recipe,
    driver: Driver,
    wavelengths: Sequence[float] = (),
    spectra: Spectra | None = None,
    watch: Watch | None = None,
) -> Factored:
    """The cube at unit scale, by a resolved recipe. Gradients pass through it.

    Stages in a subspace use the ``spectra`` that are given, and add those that they find.
    """

    @cache
    def guide(name: str) -> Factored:
        return run_stages(data, resolve_recipe(name, str(recipe.kind)), driver, wavelengths)

    driver.size, spectra = data.size, {} if spectra is None else spectra
    start, dual = _first_estimate(data, recipe)
    state = State(data, driver, start, wavelengths, guide, None, watch, spectra, {admm: dual})
    state.prior = recipe.prior and UserPrior(afresh(recipe.prior))
    del start
    for number, stage in enumerate(recipe.stages or ()):
        if stage.runs_at(data.noise):
            release_blocks(data.snapshot.numel())
            before = state.estimate if stage.keep else None
            stage.run(state, number, f"{recipe.name}: {stage.solver}")
            if before:
                cube = state.estimate.cube().lerp(before.cube(), stage.keep)
                state.estimate = Factored(None, cube)
    return (
        state.estimate
        if data.at_least is None
        else Factored(None, data.lifted(state.estimate.cube()))
    )


def _bound(
    snapshot: Any, operator: ForwardAndAdjoint | Instrument, kind: str
) -> tuple[Array, Operator, str, Sequence[float]]:
    """The snapshot as float32, with its full operator and that one's kind and wavelengths."""
    light = as_labelled(snapshot).values
    if light.dtype.kind not in "buif" or not light.size:
        raise InputError(f"a snapshot holds real numbers, but this is {light!r:.60}.")
    operator = operator.operator if isinstance(operator, Instrument) else operator
    if isinstance(operator, InstrumentOperator):
        linear = operator.for_snapshot(np.atleast_2d(light).shape)
        due = (linear.pictures, *linear.snapshot_shape)[linear.pictures == 1 :]
        if light.shape != due:
            raise InputError(
                f"the snapshot is {size_text(light.shape)}, but the operator gives "
                f"{size_text(due)}. Give one capture, or pass a stack to reconstruct."
            )
        spec = operator.instrument.spec
        return light.astype(np.float32, copy=False), linear, spec.kind, spec.wavelengths
    if kind not in KINDS:
        raise InputError(f"unknown kind '{kind}'. {suggestion(kind, KINDS)}")
    linear = UserOperator.around(operator, snapshot if torch.is_tensor(snapshot) else light.copy())
    return light.astype(np.float32), linear, kind, ()


def _first_estimate(data: DataTerm[Operator], recipe: Recipe) -> tuple[Factored, Tensor | None]:
    """The start, and ADMM's dual variable there."""
    if recipe.start == "published":  # the field's scripts leave y out of the running sum at first
        return Factored(None, data.operator.adjoint(data.snapshot)), -data.snapshot
    if data.operator.is_coded:
        values = grey_estimate(data)[None]
        basis = values.new_ones(data.operator.cube_shape[0], 1)
    else:
        basis, values = None, least_squares_estimate(data)
    return Factored(basis, torch.zeros_like(values) if recipe.start == "zero" else values), None
