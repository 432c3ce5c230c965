"""The library changes nothing in the program that uses it, and works in any such program."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import snapcube

HOST = """
import threading, warnings
from concurrent.futures import ThreadPoolExecutor
import dask.array, dask.callbacks, h5netcdf, numba.core.event, numpy, rasterio, scipy.io, torch
import scipy.ndimage, scipy.linalg, xarray, zarr, torch._dynamo

def state():
    with ThreadPoolExecutor(1) as new:
        threads = torch.get_num_threads(), new.submit(torch.get_num_threads).result()
    listeners = {kind: [*each] for kind, each in numba.core.event._registered.items() if each}
    cache = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    ours = [each for each in warnings.filters if "rasterio" in str(each) or "onsolid" in str(each)]
    return threads, listeners, cache, ours, {*dask.callbacks.Callback.active}, torch.rand(1).item()

torch.set_num_threads(2), torch.manual_seed(0)
before = state()
torch.manual_seed(0)
import snapcube

def work(number):
    numpy.save(f"{number}.npy", stack := numpy.random.default_rng(0).random((3, 24, 32)))
    right = snapcube.reconstruct(stack, "cacti", plane_axis=0)["cube"]
    files = snapcube.reconstruct_files([f"{number}.npy"], "cacti", f"x{number}.tif").outputs
    assert numpy.allclose([snapcube.open_cube(each) for each in files], right, atol=0.03)

with ThreadPoolExecutor(2) as pool:
    list(pool.map(work, range(4)))
assert state() == before, (state(), before)

scene = snapcube.cubes.synthetic.still_life(range(450, 700, 50), (32, 32))
rig = {"kind": "sd-cassi", "wavelengths_nm": [*range(450, 700, 50)]}
rig |= {"mask": {"pattern": "bernoulli"}}
rig |= {"dispersion": {"pixels_per_band": 1.5}, "side_camera": "grey"}

def results():
    capture = snapcube.simulate(scene, rig)
    yield from (snapcube.reconstruct(capture, recipe=r)["cube"] for r in ("default", "csc"))
    yield snapcube.reconstruct(numpy.ones((24, 24)), "cacti")["cube"]
    yield from (snapcube.denoise(scene, prior, sigma=0.1) for prior in ("acsc", "dictionary"))
    yield snapcube.restore(scene, "upscale", prior="csc-sr")

torch.set_default_dtype(torch.float64)
wide = list(results())
torch.set_default_dtype(torch.float32)
for one, other in zip(wide, results()):
    assert one.dtype == other.dtype and numpy.allclose(one, other, atol=0.02)
"""


def test_two_threads_leave_the_host_as_it_was_and_its_default_type_does_not_matter():
    script = HOST.replace("import snapcube\n", "import snapcube.cubes.synthetic\n")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keys", [{}, {"optics": {"blur_px": 0.8}}, {"shots": 2}], ids=str)
@pytest.mark.parametrize("way", ["forward", "adjoint"])
def test_torchs_transforms_pass_through_an_operator(rig, kind, keys, way):
    instrument, scene, snapshot = rig(kind, (12, 14), **keys)
    apply = getattr(instrument.for_scene((12, 14)).operator, way)
    shape = (scene if way == "forward" else snapshot).shape
    one, other = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    mapped = torch.func.vmap(apply)(torch.stack([one, other]))[1]  # before anything is cached
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(apply(forward_ad.make_dual(one, other))).tangent
    traced = make_fx(lambda x: apply(x))(one)(other)
    for found in (mapped, tangent, traced, torch.func.jvp(apply, (one,), (other,))[1]):
        torch.testing.assert_close(found, apply(other), atol=1e-4, rtol=1e-4)


def test_each_capture_gets_a_fresh_copy_of_a_prior(rig):
    class Fading:
        def __init__(self):
            self.calls = []

        def __call__(self, cube, sigma):
            self.calls.append(sigma)
            return cube / len(self.calls)

    instrument, _, snapshot = rig("video", (16, 16))
    both = np.stack([snapshot] * 2)
    cubes = snapcube.reconstruct(both, instrument, "gap", prior=Fading(), plane_axis=0)["cube"]
    np.testing.assert_array_equal(*cubes.values)


def test_an_instrument_shares_no_array_that_can_change(rig):
    mask = np.ones((6, 8, 8), "f4")
    instrument = snapcube.varied(rig("video")[0], {}, {"mask": mask})
    mask *= 0
    with pytest.raises(ValueError, match="read-only"):
        instrument.mask[:] = 0
    assert instrument.mask.all()


def test_a_captures_dimension_names_settle_its_axes(rig):
    instrument, scene, _ = rig("video", (16, 16), shots=2)
    capture = snapcube.simulate(np.concatenate([scene, scene[::-1]]), instrument)
    turned = capture.transpose("column", "shot", "capture", "row", ...)
    right, found = (snapcube.reconstruct(each, recipe="fast")["cube"] for each in (capture, turned))
    np.testing.assert_array_equal(found, right)


def test_a_checkout_with_no_symbolic_links_imports_its_own_folders(tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "snapcube", "snapcube", symlinks=True)
    for name in ("cubes", "sim", "recon", "pipelines", "instruments"):
        Path("snapcube", name).unlink(missing_ok=True)
        Path("snapcube", name).write_text(f"../{name}")  # as git checks a link out on Windows
        shutil.copytree(root / name, name, ignore=shutil.ignore_patterns("weights", "__pycache__"))
    code = "import snapcube; print(snapcube.true_colour.__code__.co_filename)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert Path(found.stdout.strip()) == tmp_path / "cubes/colour.py"
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.parts) for path in Path().rglob("__init__.py")}
    assert {name.removeprefix("snapcube.") for name in listed} == {
        name.removeprefix("snapcube.") for name in folders
    }
