"""The demo: generate a scene, simulate it, reconstruct it, and draw all three."""

from pathlib import Path
from typing import Any

from snapcube.cubes.errors import InputError
from snapcube.cubes.io.write import check_writable, staged
from snapcube.cubes.synthetic import still_life
from snapcube.pipelines.evaluate import evaluate
from snapcube.pipelines.reconstruct import reconstruct
from snapcube.pipelines.report.figures import comparison
from snapcube.pipelines.simulate import simulate
from snapcube.sim.loading import load_instrument

_PICTURE, _MARK = "demo.png", b"snapcube demo"
_POINTS = [(150, 52), (122, 138), (155, 208), (200, 126)]


def run_demo(folder: Path) -> tuple[dict[str, Any], Path]:
    """The scores and the picture's path. Only an earlier demo's picture is ever replaced."""
    picture = folder / _PICTURE
    check_writable(picture)
    if picture.exists() and not (picture.is_file() and _MARK in picture.read_bytes()[:512]):
        raise InputError(
            f"{picture}: already exists, and is not the demo's. Choose another folder with -o."
        )
    instrument = load_instrument("lab-cassi")
    scene = still_life(instrument.spec.wavelengths)
    capture = simulate(scene, instrument)
    result = reconstruct(capture)
    scores = evaluate(result, scene, peak=1)
    figure = comparison(
        scene, capture["snapshot"], result["cube"], _POINTS, f"Result, {scores['psnr_db']:.1f} dB"
    )
    with staged(picture) as scratch:
        figure.savefig(scratch, dpi=100, metadata={"Title": _MARK.decode()})
    return scores, picture
