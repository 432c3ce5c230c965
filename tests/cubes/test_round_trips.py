"""Whatever is written reads back as the same thing."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import snapcube
from snapcube.cubes.labels import BAND_COORDS, label_coords, labels_of

FORMATS = (".zarr", ".nc", ".mat", ".npy", ".hdr", ".tif")
UTM = rasterio.CRS.from_epsg(32611).to_wkt()
POINTS = [{"row": r, "col": c, "x": 9.0 + c, "y": 40.0 - r, "z": 0.0} for r, c in np.eye(3, 2) * 4]
PLACES = [
    {},
    {"crs": UTM, "geotransform": "500000 5 0 4000000 0 -5"},
    {"geotransform": "10 2 0 90 0 -3"},
    {"crs": UTM, "geotransform": "500000 4 3 4000000 3 -4"},
    {"crs": UTM, "gcps": json.dumps(POINTS)},
]
AWKWARD = "a, b} = {c\nµ; d"


@st.composite
def cubes(draw):
    shape = draw(st.tuples(st.integers(1, 9), st.integers(2, 7), st.integers(2, 7)))
    dtype = np.dtype(draw(st.sampled_from(["u1", "i1", "u2", "i2", "i4", "f4", "f8"])))
    values = np.random.default_rng(0).integers(-99 * (dtype.kind != "u"), 99, shape).astype(dtype)
    if dtype.kind == "f":
        values[0, 1, 1] = np.nan
    plane, count = draw(st.sampled_from(["band", "frame"])), np.arange(shape[0])
    facts = {
        "wavelength": draw(st.sampled_from([12.5, 450, 9000])) + 1.25 * count,
        "fwhm": 3.0 + count,
        "good_band": count % 2 == 1,
        "band_scale": 0.5 + count,
        "band_offset": -1.0 - count,
        "band_name": np.array([f"{AWKWARD} {n}" for n in count], object),
    }
    chosen = draw(st.sets(st.sampled_from(sorted(facts)))) if plane == "band" else set()
    chosen |= {"wavelength"} if "fwhm" in chosen else set()
    coords = {
        name: (plane, facts[name], {"units": "nm"} if name in ("wavelength", "fwhm") else {})
        for name in chosen
    }
    coords |= {"time": (plane, count / 8, {"units": "s"})} if plane == "frame" else {}
    coords |= label_coords(draw(st.sampled_from(PLACES)), shape[1:])
    attrs = draw(st.sampled_from([{}, {"units": "W/m2/sr", "acquired": "2026-05-01T10:00:00Z"}]))
    cube = xr.DataArray(values, coords, (plane, "y", "x"), attrs=attrs)
    return cube[:, draw(st.integers(0, 1)) :, :: draw(st.sampled_from([1, 1, 2, -1]))]


def place_of(cube):
    labels = labels_of(cube)
    points = [
        [p[k] for k in ("row", "col", "x", "y")] for p in json.loads(labels.get("gcps", "[]"))
    ]
    numbers = [*map(float, labels.get("geotransform", "").split()), *np.ravel(points)]
    return rasterio.CRS.from_wkt(labels["crs"]).to_epsg() if "crs" in labels else None, numbers


@pytest.mark.parametrize("kind", FORMATS)
@given(cube=cubes(), order=st.permutations(range(3)))
def test_a_cube_reads_back_with_all_that_it_states(kind, cube, order):
    with tempfile.TemporaryDirectory() as folder:
        snapcube.save(cube.transpose(*np.take(cube.dims, order)), Path(folder, f"a{kind}"))
        back = snapcube.open_cube(Path(folder, f"a{kind}"))
    assert back.dims == cube.dims
    np.testing.assert_array_equal(back, cube)
    for name in (*BAND_COORDS, "time"):
        assert (name in back.coords) == (name in cube.coords), name
        if name in cube.coords:
            assert back[name].values.tolist() == cube[name].values.tolist()
    (crs, numbers), (right_crs, right_numbers) = place_of(back), place_of(cube)
    assert crs == right_crs and numbers == pytest.approx(right_numbers)
    for key in ("units", "acquired"):
        assert labels_of(back).get(key) == labels_of(cube).get(key)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("keys", [{}, {"shots": 2}, {"bayer": "grbg"}], ids=str)
def test_a_capture_and_its_result_keep_their_units_through_any_format(kind, keys):
    detector = {"bits": 16, "auto_exposure": 0.9, "photons": 1e6}
    rig = {"kind": "video", "frames": 4, "mask": {"pattern": "bernoulli"}, "detector": detector}
    shape = (8, 3, 12, 14) if "bayer" in keys else (8, 12, 14)
    capture = snapcube.simulate(np.full(shape, 700, "f4"), rig | keys)
    right = snapcube.reconstruct(capture, recipe="fast")["cube"].values.reshape(-1, 12, 14)
    files = snapcube.save(capture, f"y{kind}")
    outputs = snapcube.reconstruct_files(files, rig | keys, f"x{kind}", recipe="fast").outputs
    back = np.concatenate([snapcube.open_cube(each).values.reshape(-1, 12, 14) for each in outputs])
    np.testing.assert_allclose(back, right, rtol=1e-5)
    assert np.median(back) == pytest.approx(700, rel=0.02)


def test_other_programs_find_the_facts_in_their_usual_places():
    coords = {"wavelength": [450.0, 500], "fwhm": [5.0, 6], "band_scale": [0.5, 2]}
    cube = xr.DataArray(
        np.ones((2, 4, 6), "u2"), {k: ("band", v) for k, v in coords.items()}, ("band", "y", "x")
    )
    cube = cube.assign_coords(label_coords(PLACES[4], (4, 6)))[:, 1:, 2:]
    for name, data in (("a.tif", "a.tif"), ("b.hdr", "b.img")):
        snapcube.save(cube, name)
        with rasterio.open(data) as file:
            assert file.scales == (0.5, 2) and float(file.tags(2)["wavelength"]) == 500
            assert [(p.row, p.col, p.x) for p in file.gcps[0]][1] == (-1, 2, 13)
