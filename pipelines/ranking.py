"""What a sweep found: a ranked table, and a plot for each key."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from snapcube.cubes.errors import InputError
from snapcube.cubes.io.hdf import write_netcdf
from snapcube.cubes.io.write import check_writable, staged
from snapcube.pipelines.metrics import SCORES
from snapcube.pipelines.report.figures import write_figure
from snapcube.pipelines.sweep import JOURNAL

FILES = ("sweep.nc", "ranking.csv", "sweep.png")
_MOST_LINES = 8


def ranked(result: xr.Dataset) -> list[dict[str, Any]]:
    """Rank the settings of a sweep by their mean PSNR.

    Parameters
    ----------
    result
        What ``sweep`` gave.

    Returns
    -------
    list of dict
        One row for each setting, the best first. It has the keys, the mean scores, and the standard
        error of the PSNR as ``error_db``.
    """
    means = {name: result[name].mean(("scene", "seed"), skipna=False) for name in SCORES}
    errors, keys, rows = _errors(result), _keys(result), []
    for place in np.ndindex(errors.shape):
        row = {key: result[key].values[at].item() for key, at in zip(keys, place, strict=True)}
        row |= {"psnr_db": float(means["psnr_db"][place]), "error_db": float(errors[place])}
        row |= {
            name: float(means[name][place]) for name in SCORES[1:] if means[name].notnull().any()
        }
        rows.append(row)
    return sorted(rows, key=lambda row: np.nan_to_num(-row["psnr_db"], nan=np.inf))


def check_folder(folder: Path) -> None:
    """A sweep replaces only the files of an earlier one."""
    check_writable(folder / JOURNAL)
    if not (folder / JOURNAL).exists() and any((folder / name).exists() for name in FILES):
        raise InputError(f"{folder}: holds files that no sweep wrote. Choose another folder.")


def save_sweep(result: xr.Dataset, folder: Path) -> None:
    rows = ranked(result)
    with staged(folder / FILES[0]) as data:
        write_netcdf(result, data)
        with data.with_name(FILES[1]).open("w", newline="", encoding="utf-8") as file:
            lines = [rows[0], *map(dict.values, rows)]
            csv.writer(file).writerows([map(_cell, line) for line in lines])
        write_figure(sweep_figure(result), data.with_name(FILES[2]))


def sweep_figure(result: xr.Dataset) -> Figure:
    """Plot the PSNR of a sweep against each of its keys.

    There is a line for each value of the next key. The other keys are at their best.

    Parameters
    ----------
    result
        What ``sweep`` gave.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each key.
    """
    keys, mean = _keys(result), result["psnr_db"].mean(("scene", "seed"), skipna=False)
    errors = _errors(result)
    best = dict(
        zip(keys, np.unravel_index(np.argmax(mean.fillna(-np.inf).values), mean.shape), strict=True)
    )
    figure = Figure((1 + 4.5 * len(keys), 4), layout="constrained")
    panels = figure.subplots(1, len(keys), squeeze=False, sharey=True)[0]
    for key, other, axes in zip(keys, [*keys[1:], keys[0]], panels, strict=True):
        values = result[key].values
        places = values if values.dtype.kind in "if" else np.arange(len(values))
        for line in range(min(result.sizes[other], _MOST_LINES) if other != key else 1):
            where = {name: at for name, at in (best | {other: line}).items() if name != key}
            label = _text(f"{other} = {result[other].values[line]}")
            axes.errorbar(places, mean[where], errors[where], marker="o", capsize=3, label=label)
        if places is not values:
            axes.set_xticks(
                places, map(_text, values), rotation=20 * (max(map(len, map(str, values))) > 14)
            )
        elif values.min() > 0 and values.max() > 30 * values.min():
            axes.set_xscale("log")
        axes.set_xlabel(_text(key))
        if other != key:
            axes.legend(fontsize="small")
    panels[0].set_ylabel("PSNR, dB")
    return figure


def _keys(result: xr.Dataset) -> list[str]:
    return [str(dim) for dim in result["psnr_db"].dims[:-2]]


def _errors(result: xr.Dataset) -> xr.DataArray:
    """Each scene's own level is taken out first, since all settings share the scenes."""
    scores = result["psnr_db"]
    paired = scores - scores.mean([*_keys(result), "seed"])
    count = result.sizes["scene"] * result.sizes["seed"]
    return paired.std(("scene", "seed"), skipna=False) / max(count - 1, 1) ** 0.5  # type: ignore[no-any-return]


def _cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula stays text."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in "=+-@" else value


def _text(value: object) -> str:
    return f"{value!s:.40}".replace("$", r"\$")
