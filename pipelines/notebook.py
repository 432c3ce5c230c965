"""``draw``: a first look at a result, a capture or an instrument."""

import xarray as xr
from matplotlib.figure import Figure

from snapcube.cubes.colour import true_colour, white_level
from snapcube.cubes.errors import InputError
from snapcube.pipelines.describing import with_a_size
from snapcube.pipelines.drawing import Drawing, instrument_figure, show
from snapcube.sim.instrument import Instrument


def draw(subject: xr.Dataset | Instrument) -> Figure:
    """A figure that shows itself in a notebook. Of a batch, it shows the first capture."""
    if isinstance(subject, Instrument):
        return instrument_figure(with_a_size(subject))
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
