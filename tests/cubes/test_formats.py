from pathlib import Path

import h5py
import imageio.v3 as iio
import numpy as np
import pytest
import rasterio
import scipy.io
import spectral
import tifffile
import xarray as xr
import zarr

import snapcube
from snapcube import InputError, open_cube
from snapcube.cubes.cube import as_cube
from snapcube.cubes.io import read
from snapcube.cubes.labels import labels_of

CUBE = np.random.default_rng(0).integers(0, 4000, (5, 12, 14)).astype("u2")
LAST = np.moveaxis(CUBE, 0, 2)
NM = [450.0, 500.0, 550.5, 600.0, 650.0]


def write_v73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["cube"] = LAST.T
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_h5(path):
    with h5py.File(path, "w") as file:
        file["scan/radiance"] = LAST


def write_planes(folder):
    Path(folder).mkdir()
    for number, plane in zip((1, 2, 9, 10, 11), CUBE, strict=True):
        iio.imwrite(Path(folder, f"Band {number}.PNG"), plane, extension=".png")
    iio.imwrite(Path(folder, "preview.png"), LAST[..., :3].astype("u1"))


WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(CUBE.astype(">u2"))),
    "a.npz": lambda path: np.savez_compressed(path, picture=LAST, gain=2),
    "a.mat": lambda path: scipy.io.savemat(path, {"picture": LAST, "title": "x"}),
    "v73.mat": write_v73,
    "a.h5": write_h5,
    "a.nc": lambda path: xr.DataArray(LAST, dims=("y", "x", "wavelength")).to_netcdf(path),
    "a.zarr": lambda path: zarr.save_array(path, CUBE),
    "pages.TIF": lambda path: tifffile.imwrite(path, CUBE, photometric="minisblack"),
    "packed.tif": lambda path: tifffile.imwrite(path, CUBE, compression="zlib"),
    "planes": write_planes,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("large", [False, True])
def test_each_format_reads_as_the_same_cube(name, large, monkeypatch):
    WRITERS[name](name)
    if large:
        monkeypatch.setattr(read, "_LARGE", 400)
    cube = open_cube(name)
    assert cube.dims == ("band", "y", "x") and bool(cube.chunks) == large
    np.testing.assert_array_equal(cube[:, 3:9:2, 5], CUBE[:, 3:9:2, 5])
    np.testing.assert_array_equal(cube, CUBE)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.zarr", "planes")])
def test_a_truncated_file_is_refused_by_name(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=name):
        open_cube(name)


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("order", [0, 1])
def test_envi_reads_in_every_layout_with_micrometres_and_no_data(interleave, order):
    metadata = {
        "wavelength": [nm / 1000 for nm in NM],
        "wavelength units": "Micrometers",
        "data ignore value": int(CUBE[0, 0, 0]),
    }
    spectral.envi.save_image(
        "a.hdr", LAST, interleave=interleave, byteorder=order, metadata=metadata
    )
    cube = open_cube("a.hdr")
    np.testing.assert_array_equal(cube, np.where(CUBE[0, 0, 0] == CUBE, np.nan, CUBE))
    np.testing.assert_allclose(cube["wavelength"], NM)
    Path("a.img").write_bytes(Path("a.img").read_bytes()[:-2])
    with pytest.raises(InputError, match="cut short"):
        open_cube("a.hdr")


def test_raw_frames_need_their_shape_and_type():
    CUBE.astype(">u2").tofile("a.raw")
    np.testing.assert_array_equal(open_cube("a.raw", shape=(12, 14), dtype=">u2"), CUBE)
    with pytest.raises(InputError, match="--shape"):
        open_cube("a.raw")
    with pytest.raises(InputError, match="no whole number of 12 x 13"):
        open_cube("a.raw", shape=(12, 13), dtype="uint16")


def test_an_ambiguous_file_lists_the_choices():
    np.savez("a.npz", one=CUBE, two=np.ones((6, 7, 8)))
    with pytest.raises(InputError, match=r"one \(5 x 12 x 14.*two .*--variable"):
        open_cube("a.npz")
    with pytest.raises(InputError, match=r"--plane-axis.*0 \(6 planes\) or 1 \(7 planes\) or 2"):
        open_cube("a.npz", variable="two")
    assert open_cube("a.npz", variable="two", plane_axis=1).shape == (7, 6, 8)


def test_an_absurd_size_is_refused_before_it_is_read():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("cube", (100, 10**6, 10**6), "f4", chunks=(1, 64, 64))
    with pytest.raises(InputError, match="past the limits"):
        open_cube("a.h5")


@pytest.mark.parametrize(
    "given", ["450:650", "450:650:5", "450, 500,550;600 650", "0.45,0.5,0.55,0.6,0.65", "nm.csv"]
)
def test_wavelengths_are_a_span_a_list_or_a_file(given):
    np.save("a.npy", CUBE)
    Path("nm.csv").write_text("\ufeffWavelength (nm)\r\n450\r\n500\r\n\r\n550\r\n600\r\n650\r\n")
    np.testing.assert_allclose(
        open_cube("a.npy", wavelengths=given)["wavelength"], [450, 500, 550, 600, 650]
    )


@pytest.mark.parametrize("suffix", [".zarr", ".nc", ".hdr", ".tif"])
def test_wavelengths_place_time_and_no_data_survive_from_scene_to_result(suffix, cli):
    transform = rasterio.Affine(30, 0, 366000, 0, -30, 5806000)
    with rasterio.open(
        "scene.tif", "w", "GTiff", 14, 12, 5, "EPSG:32633", transform, "uint16", 0
    ) as file:
        file.write(np.where(np.arange(14) // 3 == 1, 0, CUBE + 1))
        file.update_tags(acquisition_time="2026-05-01T10:00:00Z")
        for band, nm in enumerate(NM, 1):
            file.update_tags(band, wavelength=nm / 1000)
    Path("i.yaml").write_text(
        f"kind: dd-cassi\nwavelengths_nm: {NM}\n"
        "mask: {pattern: bernoulli}\ndispersion: {pixels_per_band: 1}"
    )
    assert cli("simulate", "scene.tif", "-i", "i.yaml", "-o", "y.zarr")[0] == 0
    assert np.isnan(xr.open_zarr("y.zarr")["snapshot"][:, 3]).all()
    assert cli("reconstruct", "y.zarr", "-r", "fast", "-o", f"x{suffix}")[0] == 0
    cube = open_cube(f"x{suffix}")
    labels = labels_of(cube)
    whole = suffix in (".zarr", ".nc")
    hole = xr.open_dataset(f"x{suffix}")["quality"] & 32 if whole else np.isnan(cube[0])
    assert hole.values.all(axis=0).nonzero()[0].tolist() == [3, 4, 5]
    np.testing.assert_allclose(cube["wavelength"], NM)
    assert rasterio.CRS.from_wkt(labels["crs"]).to_epsg() == 32633
    assert [*map(float, labels["geotransform"].split())] == [*transform.to_gdal()]
    assert labels["acquired"] == "2026-05-01T10:00:00Z"
    if suffix == ".zarr":
        import rioxarray  # noqa: F401

        assert xr.open_zarr("x.zarr", decode_coords="all")["cube"].rio.transform() == transform


def test_other_programs_read_what_is_written():
    cube = as_cube(CUBE, wavelengths=NM)
    for name in ("a.hdr", "a.mat", "a.npy", "a.png"):
        snapcube.save(cube, name)
    assert spectral.open_image("a.hdr").bands.centers == NM
    np.testing.assert_array_equal(spectral.open_image("a.hdr").open_memmap(), LAST)
    np.testing.assert_array_equal(scipy.io.loadmat("a.mat")["cube"], LAST)
    np.testing.assert_array_equal(np.load("a.npy"), CUBE)
    assert iio.imread("a.png").shape == (12, 14, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_a_video_reads_back_in_order_from_any_frame(name, monkeypatch):
    levels = np.linspace(0.1, 1, 20)
    snapcube.save(
        xr.DataArray(np.ones((20, 16, 18)) * levels[:, None, None], dims=("frame", "y", "x")), name
    )
    monkeypatch.setattr(read, "_LARGE", 5000)
    np.testing.assert_allclose(open_cube(name).mean(("y", "x")) / 255, levels, atol=0.015)


def test_saving_never_replaces_a_file_unasked():
    Path("a.img").write_text("mine")
    with pytest.raises(InputError, match=r"a\.img: already exists"):
        snapcube.save(as_cube(CUBE), "a.hdr")
    assert Path("a.img").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "shape", "extreme"),
    [
        ("envi/plantcv/corn-kernel-hyperspectral.hdr", (580, 31, 43), 2887),
        ("envi/plantcv/darkReference.hdr", (978, 1, 1600), 47),
        ("envi/aviris_ng/ang20170323t202244_rdn_7000-7010.hdr", (425, 10, 10), None),
        ("envi/meris/radiance_1.hdr", (1, 184, 221), 6225),
        ("geotiff/enmap_potsdam_tile_128_128.tif", (224, 32, 32), 0),
        ("geotiff/L7_ETMs.tif", (6, 352, 349), 255),
        ("mat/cube_224_bands.mat", (224, 90, 90), 8143),
        ("png/balloons_16bit", (3, 512, 512), 59093),
        ("png/watercolors_rgba", (3, 512, 512), 174),
    ],
)
def test_files_from_real_software_read(data, name, shape, extreme):
    cube = open_cube(data / "formats" / name)
    assert cube.shape == shape
    assert extreme in (None, cube.min(), cube.max())


def test_a_matlab_file_with_no_cube_lists_what_it_holds(data):
    with pytest.raises(InputError, match="It holds: kernels"):
        open_cube(data / "formats/mat/v73_cell_array.mat")
