"""Open a picture or a cube so that a changed copy keeps its bit depth and metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from snapcube.cubes.errors import about, reading
from snapcube.cubes.export import check_target, files_of, save
from snapcube.cubes.files import Layout, pick, read_variables, without_nodata
from snapcube.cubes.formats import photos
from snapcube.cubes.labelled import CUBE_NAMES, cube_in
from snapcube.cubes.limits import check_size
from snapcube.cubes.locations import Location, suffix
from snapcube.cubes.output import check_free, check_writable, staged


@dataclass(frozen=True)
class Original:
    """``cube`` has NaN where the file has no data. ``photo`` is None for a scientific format."""

    source: Location
    cube: xr.DataArray
    dtype: np.dtype[Any]
    nodata: float | None
    flat: bool
    photo: photos.Photo | None

    @classmethod
    def open(cls, source: Location, layout: Layout, most_values: int) -> "Original":
        variables = read_variables(source, layout)
        with about(source):
            stored = pick(variables, layout.variable, CUBE_NAMES, (3, 2))
            check_size(stored.shape, most_values)
        if list(variables) == ["picture"] and Path(source).is_file():
            with reading(source, "a picture"):
                photo = photos.read_photo(Path(source))
            if photo:
                cube = xr.DataArray(photo.planes, dims=("band", "y", "x"))
                return cls(source, cube, cube.dtype, None, False, photo)
        cube = without_nodata(cube_in(variables, source, layout)).compute()
        nodata = stored.attrs.get("nodata")
        dtype = stored.dtype if nodata is not None or cube.notnull().all() else cube.dtype
        return cls(source, cube, dtype, nodata, stored.ndim == 2, None)

    def writer(self, target: Location, overwrite: bool) -> Callable[[xr.DataArray], None]:
        """What writes a changed cube to ``target``. A bad target is refused now."""
        tiff = suffix(target) in photos.TIFF_SUFFIXES
        if suffix(target) in photos.SUFFIXES and (self.photo or not tiff):
            check_writable(target)
            for each in files_of(target):
                check_free(each, overwrite)
            with about(target):
                photos.check_holds(suffix(target), len(self.cube), self.dtype)
            return partial(self._write_photo, target)
        check_target(target, overwrite)
        return partial(self._write_cube, target)

    def _write_photo(self, target: Location, cube: xr.DataArray) -> None:
        with staged(target, files_of(target)) as scratch:
            photos.write_photo(self._stored(cube.values), self.photo, scratch)

    def _write_cube(self, target: Location, cube: xr.DataArray) -> None:
        attrs = {} if self.nodata is None else {"nodata": self.nodata}
        cube = cube.copy(data=self._stored(cube.values)).assign_attrs(attrs)
        save(cube[0] if self.flat and len(cube) == 1 else cube, target, overwrite=True)

    def _stored(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.nodata is not None:
            values = np.where(np.isnan(values), self.nodata, values)
        return cast(values, self.dtype)


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Whole numbers are rounded and clipped to their range."""
    if dtype.kind == "f" or values.dtype == dtype:
        return values.astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(float).round().clip(least, most).astype(dtype)
