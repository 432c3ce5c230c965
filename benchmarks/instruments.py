"""Real optics, more pictures, designed masks and calibration, on the test scenes."""

import time
from pathlib import Path

import numpy as np
import torch
from measuring import least_seconds, run_chosen
from scipy.ndimage import shift
from score import baseline
from suites import CAVE_NM, cave_scenes, clips, lab_scenes, read_mat, single_disperser

import snapcube


def lab(data: Path, scratch: Path, mask: np.ndarray | None = None, **keys: object):
    rig = single_disperser(read_mat(data / "masks/tsa_256.mat", "mask") if mask is None else mask)
    np.save(scratch / "mask.npy", rig.mask)
    return snapcube.load_instrument({**rig.description, "mask": str(scratch / "mask.npy"), **keys})


def psnr(capture, instrument, truth: np.ndarray, recipe: str = "default") -> float:
    return snapcube.evaluate(snapcube.reconstruct(capture, instrument, recipe), truth, 1)["psnr_db"]


def mean_psnr(instrument, scenes: list[np.ndarray], recipe: str = "default") -> float:
    return np.mean([psnr(snapcube.simulate(x, instrument), instrument, x, recipe) for x in scenes])


def optics(data: Path, scratch: Path) -> None:
    scene = next(lab_scenes(data, "test"))[1]
    real = {"dispersion.scale": 1.05, "optics.blur_px": 0.5}
    for plain in (
        lab(data, scratch),
        snapcube.varied(lab(data, scratch), {"kind": "dd-cassi", "mask": {"pattern": "bernoulli"}}),
    ):
        seconds = []
        for instrument in (plain, snapcube.varied(plain, real)):
            y = snapcube.simulate(scene, instrument)
            seconds.append(least_seconds(lambda y=y, i=instrument: snapcube.reconstruct(y, i), 4))
        print(
            f"{plain.spec.kind}: {seconds[0]:.2f} s, and {seconds[1] / seconds[0]:.2f} times "
            "that with sub-pixel dispersion and blur"
        )


def pictures(data: Path, scratch: Path) -> None:
    scenes, mask = (
        [x for _, x in lab_scenes(data, "test")],
        read_mat(data / "masks/tsa_256.mat", "mask"),
    )
    instruments = {
        "one shot": lab(data, scratch),
        "two shots": lab(data, scratch, np.stack([mask, np.roll(mask, (17, 31), (0, 1))]), shots=2),
        "a grey side camera": lab(data, scratch, side_camera="grey"),
        "an RGB side camera": lab(data, scratch, side_camera="rgb"),
    }
    for name, instrument in instruments.items():
        print(f"{name}: {mean_psnr(instrument, scenes):.2f} dB", flush=True)


def design(data: Path, _scratch: Path) -> None:
    dual = {
        "kind": "dd-cassi",
        "wavelengths_nm": CAVE_NM.tolist(),
        "dispersion": {"axis": "y", "pixels_per_band": 1},
    }
    studies = {
        "single disperser": (
            single_disperser(np.ones((256, 256))).description,
            lambda split: [x for _, x in lab_scenes(data, split)],
        ),
        "dual disperser": (
            dual,
            lambda split: [x[:, 128:384, 128:384] for _, x in cave_scenes(data, split)],
        ),
        "video": (
            {"kind": "video", "frames": 8},
            lambda split: [x[: 8 if split == "test" else 32] for _, x in clips(data, split)],
        ),
    }
    for name, (keys, scenes) in studies.items():
        masks = {
            p: snapcube.load_instrument({**keys, "mask": {"pattern": p}})
            for p in ("bernoulli", "blue-noise", "complementary")
        }
        for method in ("gradient", "dictionary"):
            masks[method] = snapcube.design(scenes("train"), masks["bernoulli"], method)
        unseen = scenes("test")
        for label, instrument in masks.items():
            fast, default = (
                mean_psnr(instrument, unseen, recipe) for recipe in ("fast", "default")
            )
            print(f"{name}, {label}: fast {fast:.2f} dB, default {default:.2f} dB", flush=True)


def calibration(data: Path, scratch: Path) -> None:
    nominal, rng = (
        lab(data, scratch, detector={"photons": 8000, "read_noise": 4}),
        np.random.default_rng(0),
    )
    for name, scene in lab_scenes(data, "test"):
        down, right, turn, stretch = (rng.uniform(-1, 1, 4) * [2, 2, 0.5, 0.05]).tolist()
        true = snapcube.varied(
            nominal,
            {
                "mask.offset_px": [down, right],
                "mask.rotation_deg": turn,
                "dispersion.scale": 1 + stretch,
            },
        )
        y, start = snapcube.simulate(scene, true)["snapshot"].values, time.perf_counter()
        found = snapcube.calibrate(nominal, y).instrument
        seconds = time.perf_counter() - start
        print(
            f"{name}: {psnr(y, found, scene) - psnr(y, true, scene):+.2f} dB in {seconds:.1f} s",
            flush=True,
        )
    rig = single_disperser(nominal.mask)
    print(f"one baseline: {least_seconds(lambda: baseline(rig, rig.forward(scene)), 1):.1f} s")


def real(data: Path, scratch: Path) -> None:
    mask, moved = read_mat(data / "real/cassi/mask.mat", "mask"), np.array([1.3, -0.6])
    for path in sorted((data / "real/cassi").glob("scene*.mat")):
        snapshot = read_mat(path, "meas_real")
        before, after = (
            snapcube.calibrate(lab(data, scratch, given), snapshot)
            for given in (mask, shift(mask, moved, mode="nearest"))
        )
        found = np.subtract(
            before.instrument.spec.mask.offset_px, after.instrument.spec.mask.offset_px
        )
        hidden = np.random.default_rng(0).random(snapshot.shape) < 0.05
        errors = []
        for instrument in (lab(data, scratch, mask), before.instrument):
            cube = snapcube.reconstruct(np.where(hidden, np.nan, snapshot), instrument)["cube"]
            errors.append(
                (instrument.operator.forward(torch.tensor(cube.values)).numpy() - snapshot)[
                    hidden
                ].std()
            )
        print(f"the error at hidden pixels is {errors[1] / errors[0]:.2f} times that before")
        print(
            path.stem, before.rows(), f"a shift of {moved} is found as {found.round(2)}", flush=True
        )


if __name__ == "__main__":
    run_chosen(optics, pictures, design, calibration, real)
