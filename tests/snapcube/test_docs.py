import doctest
import inspect
import re
import runpy
import shutil
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from scipy.io import savemat

import snapcube
from snapcube.cubes.settings import read_settings
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.recon.recipe import load_recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page):
    text, names = page.read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, names)
    for settings in re.findall(r"```yaml\n(.*?)```", text, re.S):
        Path("a.yaml").write_text(settings)
        load = snapcube.load_instrument if "kind" in read_settings(Path("a.yaml")) else load_recipe
        load("a.yaml")
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#:]+)\)", text))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with a small file for each that the pages' commands name."""
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        scene = still_life(np.arange(400, 1001, 20), (32, 40))
        grey = (scene.values[8] * 255).astype("u1")
        for path in (
            "scenes",
            "my_cubes",
            "cave/train",
            "video/train",
            "video/validation",
            "captures",
        ):
            Path(path).mkdir(parents=True)
            if path != "captures":
                snapcube.save(scene, f"{path}/a.nc")
        for name in ("scene.hdr", "scene.mat", "soft.hdr"):
            snapcube.save(scene, name)
        for path in ("images/train400", "images/T91"):
            Path(path).mkdir(parents=True), iio.imwrite(f"{path}/a.png", grey)
        for name in ("noisy.png", "raw.png", "scan.tif", "tile.tif"):
            iio.imwrite(name, grey)
        iio.imwrite("holes.png", 255 * np.eye(32, 40, dtype="u1"))
        Path("my_module.py").write_text("def denoiser(cube, sigma):\n    return cube / 2")

        keys = {"wavelengths_nm": [450, 490, 532, 590, 650], "dispersion": {"pixels_per_band": 2}}
        rig = snapcube.load_instrument(
            {"kind": "sd-cassi", "mask": {"pattern": "bernoulli"}} | keys
        )
        for name in ("rig", "my-rig", "drawn"):
            snapcube.save_instrument(rig, f"{name}.yaml")
        cubes = dict(zip(("blue", "green", "red"), np.eye(5)[::2, :, None, None], strict=True))
        for name, cube in (cubes | {"panel": 1}).items():
            frame = snapcube.simulate(cube * np.ones((5, 32, 40)), rig)["snapshot"].values
            iio.imwrite(f"{name}.tif", frame)
        iio.imwrite("dark.tif", 0 * frame), iio.imwrite("flat.tif", 0 * frame + 1)
        capture = snapcube.simulate(scene, rig)
        np.save("capture.npy", capture["snapshot"]), shutil.copy("capture.npy", "captures")
        snapcube.save(snapcube.reconstruct(capture, recipe="fast"), "result.zarr")

        masks, video = (
            np.random.default_rng(0).integers(0, 2, (32, 40, 8)),
            moving_life(8, (32, 40)),
        )
        savemat("mask.mat", {"mask": masks[..., 0]})
        tsa = shutil.copy(ROOT / "examples/tsa-rig.yaml", ".")
        savemat("scene1.mat", {"meas": snapcube.simulate(scene, tsa)["snapshot"].values})
        snapshot = (masks * np.moveaxis(video.values, 0, 2)).sum(2)
        savemat("4fan14_cacti.mat", {"meas": snapshot, "mask": masks})
        savemat("meas.mat", {"meas": snapshot}), savemat("codes.mat", {"mask": masks})
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run(page, cli, stand_ins, monkeypatch):
    """The shell only splits them into words. CI covers make, and long work takes one step."""
    script = 'make() { :; }; python() { :; }; snapcube() { printf "%s\\t" "$@"; echo; }\n'
    script += "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))
    printed = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    shutil.copytree(stand_ins, ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for line in printed.stdout.splitlines():
        words = line.split("\t")[:-1]
        if "-o" in words:
            output = Path(words[words.index("-o") + 1])
            shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        status, _, error = cli(*words, *["--steps", 1] * (words[0] in ("train", "design")))
        assert status == 0, (words, error)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_draws_its_picture(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])
    runpy.run_path(str(script))
    (picture,) = Path().glob("*.png")
    assert (ROOT / "docs" / picture.name).exists()


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run docs/generate.py"


@pytest.mark.parametrize("name", snapcube.__all__)
def test_a_public_name_explains_each_parameter_and_its_example_runs(name):
    public = getattr(snapcube, name)
    text = inspect.getdoc(public)
    if not (inspect.isclass(public) and issubclass(public, Exception)):
        named = ", ".join(re.findall(r"^\w[\w, ]*(?=\n    )", text, re.M)).split(", ")
        assert set(inspect.signature(public).parameters) <= set(named)
    if inspect.isfunction(public):
        assert (
            ">>>" in text
            and len(str(inspect.signature(public, annotation_format=Format.STRING))) < 640
        )
    names = {"snapcube": snapcube, "np": np, "torch": torch}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert not doctest.DocTestRunner().run(example).failed
