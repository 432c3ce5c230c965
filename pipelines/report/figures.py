"""Figures of results, instruments, learned atoms and convergence checks."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snapcube.cubes.colour import linear_colour, true_colour, white_level
from snapcube.cubes.cube import as_cube
from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.io.write import staged
from snapcube.pipelines.evaluate import Cube
from snapcube.pipelines.report.page import Viewer, viewer_of
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array

_CORNER = 24  # pixels of a mask that are drawn


def draw(
    subject: xr.Dataset | Instrument, *, viewer: bool = False, truth: Cube | None = None
) -> Figure | Viewer:
    """Draw a first look at a result, a capture or an instrument.

    Parameters
    ----------
    subject
        What ``reconstruct``, ``simulate`` or ``load_instrument`` gave. Of a batch, the first
        capture is drawn.
    viewer
        For a result: give the page of ``snapcube report`` in place of a figure.
    truth
        The scene, to show beside the result in that page. It implies ``viewer``.

    Returns
    -------
    matplotlib.figure.Figure or Viewer
        Either shows itself in a notebook.

    Examples
    --------
    >>> snapcube.draw(snapcube.load_instrument("lab-cassi")).savefig("instrument.png")
    """
    if viewer or truth is not None:
        if not isinstance(subject, xr.Dataset) or "cube" not in subject:
            raise InputError("the viewer shows a result. Give what reconstruct gave.")
        return viewer_of(subject, [] if truth is None else [as_cube(truth)])
    if isinstance(subject, Instrument):
        return instrument_figure(subject.sized())
    if not isinstance(subject, xr.Dataset) or "snapshot" not in subject:
        raise InputError("draw takes an instrument, or what simulate or reconstruct gave.")
    one = subject.isel(capture=0, shot=0, missing_dims="ignore")
    pictures = {"Snapshot": one["snapshot"].values}
    if "cube" in one:
        cube = one["cube"].compute()
        white = white_level(cube.values[..., ::4, ::4])
        if "wavelength" in cube.coords:
            pictures["Colour"] = true_colour(cube)
        for index in sorted({0, len(cube) // 2, len(cube) - 1}):
            plane = cube[index].transpose("y", "x", ...) / white
            nm = plane.coords.get("wavelength")
            name = f"Frame {index}" if nm is None else f"{float(nm):g} nm"
            pictures[name] = plane.values.clip(0, 1)
    figure = Drawing((2.6 * len(pictures) + 1, 3.3), layout="constrained")
    widths = [each.shape[1] / each.shape[0] for each in pictures.values()]
    panels = figure.subplots(1, len(pictures), width_ratios=widths, squeeze=False)[0]
    for axes, (name, picture) in zip(panels, pictures.items(), strict=True):
        show(axes, picture, name, None if name == "Snapshot" else (0, 1))
    return figure


class Drawing(Figure):
    """A notebook shows a plain figure only once pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def write_figure(figure: Figure, path: Path) -> None:
    with staged(path) as scratch:
        figure.savefig(scratch, dpi=100)


def comparison(
    truth: xr.DataArray,
    snapshot: xr.DataArray,
    cube: xr.DataArray,
    points: list[tuple[int, int]],
    title: str,
) -> Figure:
    """Truth, snapshot and result, and the spectra at some ``(y, x)`` points."""
    figure = Drawing((13, 3.4), layout="constrained")
    widths = [1, snapshot.shape[1] / snapshot.shape[0], 1, 1.2]
    left, middle, right, spectra = figure.subplots(1, 4, width_ratios=widths)
    white = white_level(linear_colour(truth))
    show(left, true_colour(truth, white), f"Scene, {len(truth)} bands")
    show(middle, snapshot.values, "Snapshot")
    show(right, true_colour(cube, white), title)
    for (y, x), colour in zip(points, ("C3", "C2", "C0", "goldenrod"), strict=False):
        right.plot(x, y, "o", color=colour, markeredgecolor="white")
        spectra.plot(truth["wavelength"], truth[:, y, x], color=colour)
        spectra.plot(cube["wavelength"], cube[:, y, x], "o", color=colour, markersize=3)
    spectra.set(title="Scene (lines) and result (dots)", xlabel="Wavelength, nm", ylim=(0, None))
    return figure


def instrument_figure(instrument: Instrument) -> Figure:
    """The mask; the codes of three planes, where they fall on the detector; and their sum."""
    operator, geometry = instrument.camera.nominal, instrument.geometry
    planes = sorted({0, min(1, geometry.planes - 1), geometry.planes - 1})
    size = min(_CORNER, operator.scene_shape[0]), min(_CORNER, operator.scene_shape[1])
    corner = operator.cropped(slice(0, size[0]), slice(0, size[1]))
    figure = Drawing((12, 6), layout="constrained")
    title = f"{instrument.name}: the codes of the scene's first {size_text(size)} pixels"
    figure.suptitle(title, parse_math=False)
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    mask, *panels = top.subplots(1, len(planes) + 1)
    show(mask, corner.masks[0].numpy(), "The mask" if len(corner.masks) == 1 else "The first mask")
    places = bottom.subplots(1, len(planes) + 1)
    show(places[0], operator.flat.numpy(), "Snapshot of a white scene")
    for plane, panel, place in zip(planes, panels, places[1:], strict=True):
        _, top_row, left, down, right = operator.places[plane]
        code, landed = corner.codes[plane].numpy(), np.full(corner.snapshot_shape, np.nan)
        landed[down : down + size[0], right : right + size[1]] = code
        name = f"{instrument.plane_dim.title()} {plane}"
        show(panel, code, f"{name} in the scene:\nmask from row {top_row}, column {left}")
        show(place, landed, f"{name} on the detector:\nfrom row {down}, column {right}")
    return figure


def atoms_figure(atoms: Array) -> Figure:
    """``(atom, channel, y, x)`` on a grid, each at its own scale. Colour is shown as such."""
    count, channels, side, _ = atoms.shape
    if channels != 3:  # the first, middle and last planes stand for blue, green and red
        atoms = atoms[:, [channels - 1, channels // 2, 0]]
    across = int(np.ceil(count**0.5))
    down = -(-count // across)
    cells = np.ones((down * across, side + 1, side + 1, 3))
    scale = np.abs(atoms).max((1, 2, 3), keepdims=True).clip(1e-12)
    cells[:count, :side, :side] = (0.5 + 0.5 * atoms / scale).transpose(0, 2, 3, 1)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(cells, down)])
    figure = Drawing((8, 8 * down / across + 0.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(sheet[:-1, :-1], interpolation="nearest")
    axes.set(xticks=[], yticks=[], title=f"{count} atoms of {side} x {side} pixels")
    return figure


def check_figure(report: Mapping[str, Any]) -> Figure:
    """The prior's Lipschitz constants against sigma, and the lengths of the steps."""
    figure = Drawing((11, 4.2), layout="constrained")
    title = "{recipe}: contraction {contraction}, convergence {convergence}".format_map(report)
    figure.suptitle(title, parse_math=False)
    bounds, steps = figure.subplots(1, 2)
    sigmas = [row["sigma"] for row in report["prior"]]
    for key, name, colour in (("lipschitz", "D", "C0"), ("residual_lipschitz", "D - I", "C3")):
        lower, upper = ([row[key + end] for row in report["prior"]] for end in ("_lower", "_upper"))
        bounds.plot(sigmas, lower, "^", color=colour, label=f"{name}, at least")
        if any(upper):
            bounds.plot(sigmas, upper, "v", c=colour, mfc="none", ms=11, label=f"{name}, at most")
    bounds.axhline(1, color="grey", linewidth=0.8)
    bounds.set(title="Lipschitz constants of the prior", xlabel="sigma", ylim=(0, None))
    run, frozen = report["run"]["steps"], report["run"].get("frozen_steps", [])
    runs = (run, 1, "the recipe"), (frozen, len(run) + 1, "carried on at its last sigma")
    for values, first, name in runs:
        steps.semilogy(np.arange(len(values)) + first, np.maximum(values, 1e-9), label=name)
    steps.set(title="Length of a step, relative to the state", xlabel="step")
    bounds.legend()
    steps.legend()
    return figure


def show(axes: Axes, picture: Array, title: str, span: tuple[float, float] | None = None) -> None:
    sharp = "nearest" if len(picture) < 128 else None
    axes.imshow(picture, clim=span, cmap="gray", interpolation=sharp)
    axes.set(xticks=[], yticks=[], title=title, facecolor="lightsteelblue")
