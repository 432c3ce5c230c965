import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import snapcube
from snapcube.cubes.synthetic import still_life

HOSTILE = "<img src=x onerror=document.title=1>&amp;"


@pytest.fixture
def page():
    """Opens report.html, which must raise no error and ask for nothing else."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or faults.append(request.url)
            ),
        )

        def opened():
            page.goto(Path("report.html").absolute().as_uri())
            expect(page.locator("#convergence polyline").first).to_be_attached()
            return page

        yield opened
        assert not faults


def test_a_spectral_report_has_scores_a_slider_and_a_spectrum_on_click(cli, page):
    np.save("scene.npy", still_life(np.linspace(400, 700, 31), (40, 40)).values)
    cli("simulate", "scene.npy", "-i", "dual-disperser", "-o", "y.zarr")
    cli("reconstruct", "y.zarr", "-r", "fast", "-o", "x.zarr")
    assert cli("report", "x.zarr", "--truth", "scene.npy")[0] == 0
    shown = page()
    expect(shown.locator("#about")).to_contain_text("PSNR")
    before = shown.evaluate("plane.toDataURL()")
    shown.locator("#slider").fill("30")
    expect(shown.locator("#position")).to_have_text("700 nm")
    assert shown.evaluate("plane.toDataURL()") != before
    shown.locator("#colour").click(position={"x": 2, "y": 2})
    expect(shown.locator("#picked")).to_contain_text("row 0, column 0")
    expect(shown.locator("#spectrum polyline")).to_have_count(2)


def test_a_video_batch_plays_lists_failures_and_keeps_names_as_text(cli, page, captures):
    folder = captures(2)
    (folder / "c1.npy").rename(folder / f"d{HOSTILE}.npy")
    (folder / f"e{HOSTILE}.npy").write_text("broken")
    cli("reconstruct", folder, "-i", "cacti", "-r", "fast", "-o", "x.zarr")
    assert cli("report", "x.zarr")[0] == 0
    shown = page()
    expect(shown.locator("#position")).not_to_have_text(shown.locator("#position").inner_text())
    expect(shown.locator("#failures")).to_contain_text(f"e{HOSTILE}.npy")
    shown.locator("[data-show='1']").click()
    expect(shown.locator("#name")).to_contain_text(HOSTILE)
    assert shown.title() == "x.zarr - snapcube"


@pytest.mark.parametrize("keys", [{}, {"shots": 2}])
def test_a_result_a_capture_and_an_instrument_draw_themselves(rig, kind, keys):
    instrument, scene, _ = rig(kind, (24, 32), **keys)
    capture = snapcube.simulate(scene, instrument)
    result = snapcube.reconstruct(capture, recipe="fast")
    assert len(snapcube.draw(result).axes) == (4 if kind == "video" else 5)
    for each in (result, capture) if keys else (instrument,):
        assert snapcube.draw(each)._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(snapcube.InputError, match="draw takes"):
        snapcube.draw(scene)
