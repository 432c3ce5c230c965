"""Optics that filter the light, and the curves of wavelength that describe them."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from snapcube.cubes.errors import InputError, about
from snapcube.cubes.settings import Numbers, Positive, Real, Settings, Whole, validated
from snapcube.cubes.spectra import in_nanometres
from snapcube.cubes.tables import parse_table, read_text
from snapcube.sim.kernels.jit import Array


class Optic(Settings):
    """A part of the light's path that weakens it. A key of ``OpticsSpec`` may hold any number."""

    def transmission(self, nm: Array) -> Array | float:
        """The share of each wavelength that passes."""
        return 1.0

    def on_mask(self, mask: Tensor) -> Tensor:
        """The ``(..., y, x)`` mask, times the share that passes at each place."""
        return mask


class Curve(Settings):
    """A quantity that varies with wavelength, and is linear between its points.

    It must span the instrument's wavelengths. Its numbers are stored with each capture.

    Attributes
    ----------
    file
        A text file with one wavelength a row, in nm or um, followed by values.
    column
        Which of several columns of values to take, from 1.
    wavelengths_nm, values
        The points themselves, in place of a file.
    """

    shorthand = "file"
    file: str | None = None
    column: Annotated[Whole, Field(ge=1)] | None = None
    wavelengths_nm: Annotated[tuple[Positive, ...], Numbers] = ()
    values: Annotated[tuple[Real, ...], Numbers] = ()

    def at(self, nm: Array) -> Array:
        nodes, values = np.array(sorted(zip(self.wavelengths_nm, self.values, strict=True))).T
        return np.asarray(np.interp(nm, nodes, values))

    def require(self, key: str, nm: tuple[float, ...], least: float, most: float) -> None:
        """Refuse a curve that does not span these wavelengths, or leaves a range at them."""
        if self.file:
            return
        first, last = min(self.wavelengths_nm), max(self.wavelengths_nm)
        if min(nm) < first - 1e-6 or max(nm) > last + 1e-6:
            raise ValueError(
                f"{key}: the curve covers {first:g} to {last:g} nm, but the instrument needs "
                f"{min(nm):g} to {max(nm):g} nm. Extend it, or narrow the wavelengths."
            )
        values = self.at(np.array(nm))
        if values.min() < least or values.max() > most:
            hint = " Write a percentage as 0.5 or 50%." if most == 1 else ""
            raise ValueError(
                f"{key}: the curve runs from {values.min():g} to {values.max():g}, but should stay "
                f"within {least:g} to {most:g}.{hint}"
            )

    def read(self, path: Path) -> Curve:
        """The same curve with its file's numbers in it, so that a result can hold them."""
        with about(path):
            table = parse_table(read_text(path))
            if not (count := table.shape[1] - 1):
                raise InputError("has one number a row. Write a wavelength, then its values.")
            if (self.column or count) > (count if self.column else 1):
                raise InputError(
                    f"has {count} columns after the wavelengths. Set 'column' to one of 1 to "
                    f"{count}."
                )
            nm = in_nanometres(table[:, 0].tolist(), len(table))
            values = table[:, self.column or 1]
            return validated(Curve, {"wavelengths_nm": nm.tolist(), "values": values.tolist()})

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        count = len(self.wavelengths_nm)
        if bool(self.file) == bool(count) or count != len(self.values):
            raise ValueError("give either 'file', or as many 'wavelengths_nm' as 'values'.")
        if len(set(self.wavelengths_nm)) < count:
            raise ValueError("a wavelength is repeated. Keep one value for each.")
        return self


class Filter(Curve, Optic):
    """An optic whose transmission is its curve."""

    def transmission(self, nm: Array) -> Array:
        return self.at(nm)
