"""Inpainting on Set12, upscaling on Set5, and demosaicking on the McMaster images."""

import time
from pathlib import Path

import numpy as np
from denoising import pictures, psnr
from measuring import run_chosen
from PIL import Image
from scipy.ndimage import convolve
from skimage.color import rgb2ycbcr
from skimage.restoration import inpaint_biharmonic

import snapcube


def compare(truths: list[np.ndarray], methods: dict, border: int = 0) -> None:
    inner = (slice(border, -border or None),) * 2
    for name, run in methods.items():
        run(truths[0])
        start, results = time.perf_counter(), [run(truth) for truth in truths]
        seconds = time.perf_counter() - start
        score = np.mean([psnr(r[inner], t[inner]) for r, t in zip(results, truths, strict=True)])
        print(f"{name}: {score:.2f} dB in {seconds:.2f} s", flush=True)


def inpaint(data: Path, _scratch: Path) -> None:
    def holes(image: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).random(image.shape) < 0.5

    methods = {
        prior: lambda x, prior=prior: snapcube.restore(x, "inpaint", mask=holes(x), prior=prior)
        for prior in ("acsc", "ffdnet")
    }
    methods["ffdnet, one step"] = lambda x: snapcube.restore(x, "inpaint", mask=holes(x), steps=1)
    methods["biharmonic"] = lambda x: inpaint_biharmonic(x, holes(x))
    compare(pictures(data / "images/Set12"), methods)


def upscale(data: Path, _scratch: Path) -> None:
    def resized(image: np.ndarray, factor: float) -> np.ndarray:
        size = [round(side * factor) for side in image.shape[::-1]]
        return np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))

    lumas = [
        rgb2ycbcr(x / 255)[..., 0].round().astype("f4") for x in pictures(data / "images/Set5")
    ]
    for scale in (2, 3, 4):
        methods = {f"x{scale} bicubic": lambda x, k=scale: resized(resized(x, 1 / k), k)}
        for prior in ("csc-sr", "ffdnet"):
            methods[f"x{scale} {prior}"] = lambda x, k=scale, prior=prior: snapcube.restore(
                resized(x, 1 / k), "upscale", scale=k, prior=prior
            )
        truths = [x[: len(x) // scale * scale, : x.shape[1] // scale * scale] for x in lumas]
        compare(truths, methods, scale)


def demosaic(data: Path, _scratch: Path) -> None:
    def sites(image: np.ndarray) -> np.ndarray:
        y, x = np.indices(image.shape[:2]) % 2
        return np.stack([y + x == colour for colour in range(3)], 2).astype("f4")

    def bilinear(image: np.ndarray) -> np.ndarray:
        tent, known = np.outer([1, 2, 1], [1, 2, 1])[..., None], sites(image)
        return np.where(known, image, convolve(image * known, tent) / convolve(known, tent))

    methods = {
        "bilinear": bilinear,
        "ffdnet": lambda x: snapcube.restore((x * sites(x)).sum(2), "demosaic"),
    }
    compare(pictures(data / "images/McMaster"), methods, 2)


if __name__ == "__main__":
    run_chosen(inpaint, upscale, demosaic)
