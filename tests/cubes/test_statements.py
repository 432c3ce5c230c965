"""What a file states is honoured."""

import gzip
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import rasterio
import scipy.io
import tifffile
import xarray as xr
from PIL import Image, ImageOps
from rasterio.rpc import RPC

import snapcube
from snapcube import InputError, open_cube
from snapcube.cubes.labels import labels_of
from snapcube.cubes.spectra import in_nanometres
from snapcube.cubes.tables import parse_table

CUBE = np.random.default_rng(1).integers(1, 200, (3, 6, 8)).astype("<i2")
NM = [450, 500.5, 600]
DIMS = ("band", "y", "x")
HEADER = (
    "ENVI\nsamples = 8\nlines = 6\nbands = 3\ndata type = 2\ninterleave = bsq\nbyte order = 0\n"
    "wavelength = {450, 500.5, 600}\n"
    "map info = {UTM, 1, 1, 500000, 4000000, 5, 5, 11, North, WGS-84}\n"
)
RIG = {"kind": "dd-cassi", "wavelengths_nm": NM, "mask": {"pattern": "bernoulli", "open": 1}}
RIG["dispersion"] = {"pixels_per_band": 1}


def envi(text=HEADER, data=None):
    Path("a.hdr").write_bytes(text.encode()), Path("a.img").write_bytes(data or CUBE.tobytes())
    return "a.hdr"


@pytest.mark.parametrize(
    "change",
    [
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "Flight 4, line 2\n" + text.replace(" = ", "\t:"),
        lambda text: text.replace("450, 500.5, 600", "450,0; 500,5; 600"),
        lambda text: text.replace("{450, ", "\n{\n; centres\n450 "),
        lambda text: text.replace(
            "ENVI\n", "ENVI\ndescription = {" + "x" * 20_000 + "\nbands = 9}\n"
        ),
        lambda text: text.replace("bands = 3", "bands = 3 ; as flown"),
    ],
)
def test_an_envi_header_as_people_save_it_equals_a_clean_one(change):
    clean = open_cube(envi())
    assert labels_of(clean)["geotransform"] == "500000 5 0 4000000 0 -5"
    np.testing.assert_array_equal(clean, CUBE)
    xr.testing.assert_equal(open_cube(envi(change(HEADER))), clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bands = 3", "bands = 3\nBands = 2", "twice"),
        ("lines = 6\n", "", "no 'lines'"),
        ("lines = 6", "lines = 3", "288 bytes.*need 144"),
        ("500.5, ", "", "2 values for 3 bands"),
        ("600}", "600", "closing brace"),
        ("bsq", "bqs", "bsq, bil, bip"),
    ],
)
def test_a_faulty_envi_header_is_named_with_the_cause(old, new, message):
    with pytest.raises(InputError, match=f"a.hdr: .*{message}"):
        open_cube(envi(HEADER.replace(old, new)))


def test_packed_and_padded_envi_data_are_read():
    packed = envi(HEADER + "file compression = 1", gzip.compress(CUBE.tobytes()))
    np.testing.assert_array_equal(open_cube(packed), CUBE)
    lines = np.pad(CUBE.transpose(1, 0, 2).reshape(6, -1), ((0, 0), (2, 1)))
    padded = envi(HEADER.replace("bsq", "bil") + "major frame offsets = {4, 2}", lines.tobytes())
    np.testing.assert_array_equal(open_cube(padded), CUBE)


@pytest.mark.parametrize(
    ("unit", "values", "widths", "right"),
    [
        ("Microns", "0.45, 0.5, 40", "0.01, 0.01, 2", [(450, 10), (500, 10), (40_000, 2000)]),
        ("cm-1", "2500, 2000, 1000", "25, 20, 10", [(4000, 40), (5000, 50), (10_000, 100)]),
        ("nm", "2, 3, 4", "1, 1, 1", [(2, 1), (3, 1), (4, 1)]),
    ],
)
def test_a_stated_unit_is_converted_once(unit, values, widths, right):
    extra = f"wavelength units = {unit}\nfwhm = {{{widths}}}"
    snapcube.save(open_cube(envi(HEADER.replace("450, 500.5, 600", values) + extra)), "a.nc")
    cube = open_cube("a.nc")
    np.testing.assert_allclose(np.c_[cube["wavelength"], cube["fwhm"]], right)


def test_gains_that_differ_are_applied_to_a_scene_and_a_common_one_travels(cli):
    envi(HEADER + "data gain values = {1, 2, 4}\ndata offset values = {0, 0, 5}")
    snapshot = snapcube.simulate(open_cube("a.hdr"), RIG)["snapshot"]
    np.testing.assert_allclose(snapshot, CUBE[0] + 2 * CUBE[1] + 4 * CUBE[2] + 5)
    capture = snapcube.simulate(open_cube(envi(HEADER + "data gain values = {.5, .5, .5}")), RIG)
    np.testing.assert_allclose(capture["snapshot"], CUBE.sum(0))
    snapcube.save(snapcube.reconstruct(capture, recipe="fast"), "x.tif")
    with rasterio.open("x.tif") as file:
        assert file.scales == (0.5, 0.5, 0.5)


def test_a_bad_band_gives_no_light_of_its_own():
    capture = snapcube.simulate(open_cube(envi(HEADER + "bbl = {1, 0, 1}")), RIG)
    between = CUBE[0] + (CUBE[2] - CUBE[0]) * 50.5 / 150
    np.testing.assert_allclose(capture["snapshot"], CUBE[0] + between + CUBE[2], rtol=1e-5)
    assert "marked as bad" in labels_of(capture["snapshot"])["resampling"]


def test_a_crop_moves_its_sensor_model():
    numbers = {
        f"{key}_{part}": 3
        for key in ("height", "lat", "long", "line", "samp")
        for part in ("off", "scale")
    }
    numbers |= {f"{a}_{b}_coeff": [1.0] * 20 for a in ("line", "samp") for b in ("num", "den")}
    with rasterio.open("a.tif", "w", "GTiff", 8, 6, 3, dtype="int16", rpcs=RPC(**numbers)) as file:
        file.write(CUBE)
    snapcube.save(open_cube("a.tif")[:, 1:, 2:], "b.tif")
    with rasterio.open("b.tif") as file:
        assert (file.rpcs.line_off, file.rpcs.samp_off) == (2, 1)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_packed_cube_in_a_group_has_its_range_and_its_parents_wavelengths(name):
    attrs = {"scale_factor": 0.5, "valid_range": np.array([10, 150], "i2")}
    tree = {
        "/": xr.Dataset(coords={"bands": ("bands", np.array(NM) / 1e3, {"units": "um"})}),
        "/l2": xr.Dataset({"rfl": (("samples", "bands", "lines"), CUBE.transpose(2, 0, 1), attrs)}),
    }
    write = "to_netcdf" if name == "a.nc" else "to_zarr"
    getattr(xr.DataTree.from_dict(tree), write)(name)
    cube = open_cube(name)
    np.testing.assert_array_equal(cube, np.where((CUBE < 10) | (CUBE > 150), np.nan, CUBE / 2))
    np.testing.assert_allclose(cube["wavelength"], NM)


def test_an_hdf5_files_labels_and_scale_are_read():
    with h5py.File("a.h5", "w") as file:
        file["scan/counts"], file["scan/wl"] = CUBE.transpose(2, 1, 0), np.array(NM) * 10
        file["scan/counts"].attrs["scale_factor"], file["scan/wl"].attrs["units"] = 0.25, "Angstrom"
        for dim, label in zip(file["scan/counts"].dims, ("x", "y", "band"), strict=True):
            dim.label = label
    cube = open_cube("a.h5")
    np.testing.assert_array_equal(cube, CUBE)
    np.testing.assert_allclose(cube["wavelength"], NM)
    assert labels_of(cube)["scale"] == "0.25"


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_opens_as_it_is_shown(name, orientation, cli):
    picture = Image.fromarray(CUBE[0].astype("u1"))
    picture.getexif()[274] = orientation
    shown = np.array(ImageOps.exif_transpose(picture))
    picture.save(name, exif=picture.getexif())
    np.testing.assert_array_equal(open_cube(name)[0], shown)
    assert cli("restore", "denoise", name, "-o", f"b{name}", "--sigma", 0)[0] == 0
    np.testing.assert_array_equal(ImageOps.exif_transpose(Image.open(f"b{name}")), shown)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_pixels_are_no_data(name):
    alpha = 255 * (CUBE[1] > 50)
    Image.fromarray(np.dstack([CUBE[0], alpha]).astype("u1")).save(name)
    np.testing.assert_array_equal(open_cube(name), np.where(alpha, CUBE[:1], np.nan))


def test_counts_are_neither_stretched_nor_inverted():
    Path("a.pgm").write_bytes(b"P5 8 6 200\n" + CUBE[0].astype("u1").tobytes())
    tifffile.imwrite(
        "a.tif", 65535 - CUBE[0].astype("u2"), photometric="miniswhite", compression="lzw"
    )
    for name in ("a.pgm", "a.tif"):
        np.testing.assert_array_equal(open_cube(name), CUBE[:1])


def test_a_deep_video_keeps_its_counts_and_its_times():
    counts, stamps = (CUBE * 20).astype("u2"), [0, 1, 5]
    with av.open("a.mkv", "w") as movie:
        stream = movie.add_stream("ffv1", 10, width=8, height=6, pix_fmt="gray12le")
        for stamp, values in zip(stamps, counts, strict=True):
            (frame := av.VideoFrame.from_ndarray(values, "gray12le")).pts = stamp
            movie.mux(stream.encode(frame))
        movie.mux(stream.encode())
    np.testing.assert_array_equal(open_cube("a.mkv"), counts)
    np.testing.assert_allclose(open_cube("a.mkv")["time"], [0, 0.1, 0.5])


def test_matlabs_structs_and_pixel_matrices_are_cubes():
    cube = np.tile(CUBE, (1, 2, 2))
    scipy.io.savemat("a.mat", {"s": {"scene": np.moveaxis(cube, 0, 2), "bands": NM}, "gt": cube[0]})
    scipy.io.savemat("b.mat", {"V": cube.T.reshape(-1, 3).T, "nRow": 12, "nCol": 16})
    for found in (open_cube("a.mat"), open_cube("a.mat", variable="s.scene"), open_cube("b.mat")):
        np.testing.assert_array_equal(found, cube)
    assert open_cube("a.mat")["wavelength"].values.tolist() == NM


@pytest.mark.parametrize(
    "text",
    [
        "Centres\r\n450\r\n500.5\r\n\r\n600\r\n",
        "\ufeffband;nm\n1;450\n2;500,5\n3;600\n",
        "0, 0.45\n1, 0.5005\n2, 0.6",
        "[450, 500.5, 600]",
        "450 NM\r500.5 NM\r600 NM",
    ],
)
def test_a_wavelength_list_as_people_save_it_equals_a_clean_one(text):
    np.save("a.npy", CUBE), Path("nm.txt").write_bytes(text.encode())
    np.testing.assert_allclose(open_cube("a.npy", wavelengths="nm.txt")["wavelength"], NM)


def test_a_table_puts_its_wavelengths_first_and_hides_no_spoiled_row():
    assert parse_table("Operator 2\nQE;Wavelength (nm)\n0,5;400\n25%;700").tolist() == [
        [400, 0.5],
        [700, 0.25],
    ]
    for spoiled in ("NaN", "#REF!", "ca. 400"):
        with pytest.raises(InputError, match="line 2"):
            parse_table(f"nm,qe\n{spoiled},0.5\n500,0.6\n600,0.7")
    with pytest.raises(InputError, match="thousands"):
        in_nanometres([450, 900, 1.6], 3)
