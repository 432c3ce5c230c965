"""Denoisers on Set12, what each option of the dictionaries buys, and the published fusion."""

import time
from pathlib import Path

import numpy as np
from measuring import command, run_chosen
from score import method
from skimage.io import imread
from suites import CAVE_NM, dual_disperser, read_pngs, simulated

import snapcube
from snapcube.recon.networks.execution import full_precision

PUBLISHED = "weights/ffdnet_gray.pth"


def pictures(folder: Path) -> list[np.ndarray]:
    return [imread(path).astype("f4") for path in sorted(folder.iterdir())]


def psnr(found: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((found.clip(0, 255) - truth) ** 2)))


def report(name: str, images: list[np.ndarray], run, sigma: object = 25) -> None:
    """``run`` denoises. The first call, which may compile, is not timed."""
    rng = np.random.default_rng(0)
    noisy = [(image + sigma * rng.normal(size=image.shape)).astype("f4") for image in images]
    run(noisy[0])
    start, results = time.perf_counter(), [run(each) for each in noisy]
    seconds = time.perf_counter() - start
    print(
        f"{name}: {np.mean([*map(psnr, results, images, strict=True)]):.3f} dB in {seconds:.2f} s",
        flush=True,
    )


def by(prior: object, sigma: object = 25, **options: object):
    return lambda noisy: snapcube.denoise(noisy, prior, sigma=sigma, **options)


def set12(data: Path, _scratch: Path) -> None:
    images = pictures(data / "images/Set12")
    report("ffdnet, published", images, by("ffdnet", weights=data / PUBLISHED))
    with full_precision():
        report("ffdnet, in float32", images, by("ffdnet"))
    for prior in ("ffdnet", "acsc", "csc", "dictionary", "ksvd", "group-sparse", "wnnm"):
        report(prior, images, by(prior))


def peers(data: Path, _scratch: Path) -> None:
    """On the seven small pictures. It needs bm3d."""
    from bm3d import bm3d
    from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

    images = pictures(data / "images/Set12")[:7]
    report("BM3D", images, lambda noisy: bm3d(noisy, 25))
    report("scikit-image's NL means", images, lambda y: denoise_nl_means(y, 5, 10, 15, sigma=25))
    report("scikit-image's TV", images, lambda noisy: denoise_tv_chambolle(noisy, 19))
    for prior in ("ffdnet", "acsc", {"name": "tv", "strength": 0.76, "sweeps": 20}):
        report(str(prior), images, by(prior))


def options(data: Path, scratch: Path) -> None:
    images = pictures(data / "images/Set12")[:7]

    def trained(*settings: str) -> Path:
        path = scratch / f"{'-'.join(settings)}.safetensors"
        folders = data / "images/train400", data / "images/T91"
        command("train", "dictionary", *folders, "-o", path, *(f"--set={s}" for s in settings))
        return path

    def dictionary(**keys: object) -> dict[str, object]:
        return {"name": "dictionary", **keys}

    report("OMP", images, by("dictionary"))
    uneven = np.random.default_rng(1).uniform(5, 45, images[0].shape)
    report("uneven noise, one sigma", images, by("dictionary", np.mean(uneven**2) ** 0.5), uneven)
    report("uneven noise, weights", images, by("dictionary", uneven), uneven)
    for settings in (["incoherence=0.05"], ["patch=12"], ["patch=12", "levels=2"]):
        weights = trained(*settings)
        report(
            " ".join(settings),
            images,
            by(dictionary(strength=1.07 if "patch=12" in settings else 1.11), weights=weights),
        )
    for coder, steps in (("fista", 30), ("universal", 30), ("ista", 4), ("lista", 4)):
        report(f"{coder}, {steps} steps", images, by(dictionary(coder=coder, steps=steps)))
    colours = [
        np.moveaxis(each, 2, 0)[:, :256, :256] for each in pictures(data / "images/McMaster")
    ]
    weights = trained("channels=3", "patch=6")
    for gamma in (0, 5.25):
        report(f"colour, gamma {gamma}", colours, by(dictionary(colour=gamma), weights=weights))


def fusion(data: Path, scratch: Path) -> None:
    truth = read_pngs(data / "cave/test/chart_and_stuffed_toy")[:, 192:320, 192:320]
    case = simulated("toy", dual_disperser(truth.shape, CAVE_NM), truth)
    recipe = Path(__file__).parents[1] / "examples/published-fusion.yaml"
    run = method(case.rig, str(recipe), scratch, weights=data / PUBLISHED)
    print(f"fusion at the authors' settings: {case.score([run(case.snapshots[0])]):.2f} dB")


if __name__ == "__main__":
    run_chosen(set12, peers, options, fusion)
