import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.recon.networks.refinement import refinement
from snapcube.recon.networks.weights import BUNDLED
from snapcube.recon.training import captures, denoisers, loop, spectral_captures
from snapcube.recon.training import scenes as training_scenes
from snapcube.recon.training.groups import Group, LoadedGroup
from snapcube.recon.training.spectra import SpectralScenes
from snapcube.recon.training.supply import Supply


@pytest.fixture
def scenes():
    Path("scenes").mkdir()
    np.save("scenes/a.npy", still_life(np.linspace(400, 700, 8), (64, 64)).values)
    return Path("scenes")


@pytest.mark.parametrize(
    ("model", "kind", "recipe"),
    [
        ("ffdnet", "video", "pnp-ffdnet"),
        ("video", "video", "default"),
        ("spectral", "dd-cassi", "default"),
    ],
)
def test_fine_tuning_gives_weights_that_a_recipe_takes(cli, rig, psnr, scenes, model, kind, recipe):
    assert (
        cli("train", model, scenes, "-o", "w.safetensors", "--from", "bundled", "--steps", 2)[0]
        == 0
    )
    instrument, scene, snapshot = rig(kind, (24, 24))
    own, usual = (
        psnr(snapcube.reconstruct(snapshot, instrument, recipe, weights=w), scene)
        for w in ("w.safetensors", None)
    )
    assert own != usual and own == pytest.approx(usual, abs=2)
    assert cli("train", model, scenes, "-o", "w.safetensors")[0] == 2


def test_a_resumed_run_equals_an_unbroken_one(scenes, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(denoisers, "FFDNET_BATCH", 2)

    def train(name, stop_at=None, steps=6):
        def progress(share, _):
            if share == stop_at:
                raise KeyboardInterrupt

        snapcube.train("ffdnet", scenes, name, steps=steps, progress=progress)

    train("whole.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train("parts.safetensors", stop_at=0.5)
    with pytest.raises(snapcube.InputError, match="another run"):
        train("parts.safetensors", steps=7)
    train("parts.safetensors")
    whole, parts = load_file("whole.safetensors"), load_file("parts.safetensors")
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    assert Path("whole.safetensors").stat().st_mode == (scenes / "a.npy").stat().st_mode


def test_held_out_scenes_are_not_learned_and_choose_the_weights(scenes, monkeypatch):
    monkeypatch.setattr(denoisers, "FFDNET_BATCH", 1)
    for name in "bcde":
        np.save(f"scenes/{name}.npy", np.load("scenes/a.npy"))
    given, make = {}, denoisers.Pictures.of

    def spied(found):
        given[len(given)] = {scene.path.stem for scene in found}
        return make(found)

    monkeypatch.setattr(denoisers.Pictures, "of", spied)
    done = snapcube.train("ffdnet", scenes, "w.safetensors", start="bundled", steps=2, rate=5)
    assert given == {0: set("abde"), 1: {"c"}}
    assert done.scores[0] > done.scores[2]  # at that rate, the start was the best
    kept, start = load_file("w.safetensors"), load_file(BUNDLED / "ffdnet.safetensors")
    assert all(torch.equal(kept[name], start[name]) for name in start)


def test_a_run_ends_when_its_minutes_are_used(scenes, monkeypatch):
    monkeypatch.setattr(denoisers, "FFDNET_BATCH", 1)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert snapcube.train("ffdnet", scenes, "w.safetensors", minutes=0.05).steps == 3


def test_scenes_are_read_on_demand_and_only_so_many_are_kept(scenes, monkeypatch):
    monkeypatch.setattr(training_scenes, "KEPT_BYTES", 70_000)
    np.save("scenes/b.npy", np.load("scenes/a.npy"))
    a, b = training_scenes.list_scenes([scenes])
    first = a.values
    assert len(a) == 8 and a.values is first
    assert b.values is not first and a.values is not first
    assert torch.equal(torch.cat([run.values for run in a.runs(3)]) > 0, first > 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "video", "detector": {"photons": 3000, "bits": 12}},
        {"kind": "sd-cassi", "dispersion": {"axis": "y", "pixels_per_band": -2}},
        {"kind": "dd-cassi", "shots": 2},
    ],
    ids=lambda keys: keys["kind"],
)
def test_tuning_for_a_rig_learns_from_that_rigs_captures(rig, scenes, keys, monkeypatch):
    instrument = rig(size=(40, 44), **keys)[0].for_scene((40, 44))
    video, seen = keys["kind"] == "video", []
    module, name = (captures, "rig_capture") if video else (spectral_captures, "_prepared")
    make = getattr(module, name)
    monkeypatch.setattr(
        module, name, lambda *given: seen.append((given, make(*given))) or seen[-1][1]
    )
    model = "video" if video else "spectral"
    snapcube.train(model, scenes, "w.safetensors", instrument=instrument, steps=1)
    data, truth = (seen[0][1], seen[0][0][-1]) if video else seen[0][1][:2]
    assert len(data.operator.shots) == instrument.spec.shots
    misfit = data.residual(truth).norm() / data.snapshot.norm()
    assert len(truth) == instrument.geometry.planes and (misfit < 0.1 if video else misfit < 0.2)
    if video:
        assert misfit > 0.01 and torch.equal(data.operator.codes, instrument.camera.codes)
    elif data.operator.nominal.is_sheared:
        assert data.operator.places[:, 4].tolist() == [*range(0, 20, 2)]


@pytest.mark.parametrize("seed", range(12))
def test_captures_that_are_solved_as_one_take_the_data_step_of_each(scenes, seed, monkeypatch):
    monkeypatch.setattr(spectral_captures, "SIZE", (16, 40))
    monkeypatch.setattr(spectral_captures, "BAND_COUNTS", (3, 12, 20))
    monkeypatch.setattr(spectral_captures, "SHOTS", (1, 1, 2, 3))
    monkeypatch.setattr(spectral_captures, "_SIDE_CAMERAS", 0.3)
    camera = spectral_captures.of_any_rig(np.random.default_rng(seed))
    taken = [camera(SpectralScenes.of(training_scenes.list_scenes([scenes]))) for _ in range(2)]
    loaded = LoadedGroup.of(Group.of(taken, 16, True), torch.device("cpu"))
    noise = torch.randn(2, *loaded.captures.start.shape, generator=torch.Generator().manual_seed(0))
    given = (loaded.captures.start + 0.1 * noise[0]).requires_grad_()
    steps = loaded.captures.data_step(given)
    (slopes,) = torch.autograd.grad(steps, given, noise[1])
    for n, (data, truth, nm) in enumerate(taken):
        fine, own = data.operator.side is None, given[n, None].detach().requires_grad_()
        alone = refinement(data, truth - loaded.errors[n], (nm[0], nm[-1]), 16, fine).data_step(own)
        slope = torch.autograd.grad(alone, own, noise[1, n, None])[0]
        assert (steps[n] - alone).norm() < 0.02 * alone.norm()
        assert (slopes[n] - slope).norm() < 0.02 * slope.norm()


def fails_at_seven(number):
    if number == 7:
        raise snapcube.InputError("a.npy: is broken.")
    return number, os.getpid()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_workers_supply_the_batches_that_were_asked_for():
    supply, state = Supply(fails_at_seven, workers=2), torch.get_rng_state()
    numbers, makers = zip(*map(supply, (3, 4, 5, 0, 6)), strict=True)
    assert numbers == (3, 4, 5, 0, 6) and os.getpid() not in makers
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(snapcube.InputError, match=r"^a\.npy: is broken\.$"):
        supply(7)


def test_a_gpus_batches_fit_in_half_its_memory():
    assert [loop.batches_that_fit(taken, 8000) for taken in (1, 500, 9000)] == [16, 8, 1]


def test_the_bundled_weights_stay_under_25_mb():
    assert 0 < sum(path.stat().st_size for path in BUNDLED.glob("*.safetensors")) < 25e6
