import base64
import re
import shutil
import zipfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import xarray as xr
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.pipelines.report import page as report_page

HOSTILE = "<img src=x onerror=document.title=1>&amp;"
NM = np.linspace(400, 700, 31)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Opens report.html, which must raise no error and ask for nothing else."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def opened(frame=lambda page: page):
        page.goto(Path("report.html").absolute().as_uri())
        expect(frame(page).locator("#convergence .trace").first).to_be_attached(timeout=30_000)
        return page

    yield opened
    page.close()
    assert not faults


@pytest.fixture
def spectral(cli):
    """The truth and the result that report.html shows."""
    np.save("scene.npy", scene := still_life(NM, (40, 48)).values)
    cli("simulate", "scene.npy", "-i", "dual-disperser", "-o", "y.zarr")
    cli("reconstruct", "y.zarr", "-r", "fast", "-o", "x.zarr")
    assert cli("report", "x.zarr", "--truth", "scene.npy")[0] == 0
    return scene, xr.open_zarr("x.zarr")


def point(page, plot, row, column):
    """Moves the mouse to a pixel of the scene."""
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    box = page.locator(f"#{plot} .nsewdrag").bounding_box()
    (left, right), (bottom, top) = ranges(page, plot)
    x, y = (column - left) / (right - left), (row - top) / (bottom - top)
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)


def ranges(page, plot):
    return page.evaluate(f"['xaxis', 'yaxis'].map((axis) => $('{plot}').layout[axis].range)")


def test_the_page_shows_the_stores_values_beside_the_truth(page, spectral):
    (scene, result), shown = spectral, page()
    cube = result["cube"].values
    expect(shown.locator("#summary")).to_contain_text(f"{float(result['misfit']):.2%}")
    expect(shown.locator("#captures")).to_contain_text("PSNR")
    shown.locator("#slider").fill("30")
    expect(shown.locator("#position")).to_have_text("700 nm")
    for plot, due in (("plane", cube), ("true-plane", scene), ("error", cube - scene)):
        point(shown, plot, 25, 9)
        expect(label := shown.locator(f"#{plot}-value")).to_contain_text("row 25, column 9:")
        assert float(label.inner_text().split(":")[1]) == pytest.approx(due[30, 25, 9], abs=3e-3)
    shown.locator("#white").fill("-1")
    clipped = float(re.search(r"([\d.]+)%", shown.locator("#clipped").inner_text())[1])
    assert clipped == pytest.approx(100 * np.mean(cube[30] > cube.max() / 2), rel=0.06)
    assert shown.locator("#stages li").count() == len(result["stages"].values[0].split("; "))


def test_picks_keep_their_colours_and_have_the_stores_spectra(page, spectral):
    (scene, result), shown = spectral, page()
    point(shown, "colour", 6, 14)
    expect(shown.locator("#colour-value")).to_have_text("row 6, column 14")
    shown.mouse.down(), shown.mouse.up()
    expect(shown.locator("#picks")).to_contain_text("2: row 6, column 14")
    shown.locator("#drag").select_option("select")
    point(shown, "plane", 20, 5), shown.mouse.down(), point(shown, "plane", 29, 16)
    shown.mouse.up()
    expect(shown.locator("#picks")).to_contain_text("3: mean of rows 20:30, columns 5:17")
    colours = shown.evaluate("spectrum.data.map((curve) => curve.line.color)")
    shown.get_by_label("Remove 1").click()
    assert shown.evaluate("spectrum.data.map((curve) => curve.line.color)") == colours[2:]
    assert shown.evaluate("plane.layout.shapes.map((mark) => mark.line.color)") == colours[2::2]
    both = result["cube"].values, scene
    due = [each[:, 6, 14] for each in both] + [each[:, 20:30, 5:17].mean((1, 2)) for each in both]
    np.testing.assert_allclose(shown.evaluate("spectrum.data.map((c) => c.y)"), due, atol=2e-3)


def test_the_pictures_zoom_together_and_work_by_keyboard_on_a_phone(page, spectral):
    shown = page()
    point(shown, "colour", 10, 10), shown.mouse.down(), point(shown, "colour", 20, 22)
    shown.mouse.up()
    shown.wait_for_timeout(200)
    (left, right), _ = zoomed = ranges(shown, "colour")
    assert right - left < 20
    assert all(np.allclose(ranges(shown, each), zoomed) for each in ("plane", "error", "residual"))
    shown.set_viewport_size({"width": 390, "height": 800})
    shown.locator("#plane").press("ArrowRight")
    assert ranges(shown, "colour")[0][0] > left + 0.5
    shown.locator("#plane").press("Enter")
    for typed in ("(3, 4)", "99,4"):
        shown.locator("#place").fill(typed), shown.locator("#place").press("Enter")
    expect(shown.locator("#picks li")).to_have_count(3)
    expect(shown.locator("#hint")).to_contain_text("Write a pixel")
    shown.wait_for_timeout(400)
    assert shown.evaluate("document.documentElement.scrollWidth") <= 390


def test_firefox_shows_the_stores_spectra_and_picture(spectral):
    firefox, driver = (shutil.which(name) for name in ("firefox-esr", "geckodriver"))
    if not (firefox and driver):
        pytest.skip("needs firefox-esr and geckodriver")
    options, cube = webdriver.FirefoxOptions(), spectral[1]["cube"].values
    options.binary_location = firefox
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as shown:
        shown.implicitly_wait(30)
        shown.get(Path("report.html").absolute().as_uri())
        shown.find_element("css selector", "#convergence .trace")
        shown.find_element("id", "place").send_keys("20:30,5:17", webdriver.Keys.ENTER)
        curves = shown.execute_script("return spectrum.data.map((curve) => curve.y)")
        source = shown.execute_script("return plane.data[0].source")
    np.testing.assert_allclose(curves[2], cube[:, 20:30, 5:17].mean((1, 2)), atol=2e-3)
    shades = iio.imread(base64.b64decode(source.partition(",")[2]))[..., 0] / 255
    assert np.corrcoef(shades.ravel() ** 2.2, cube[15].ravel())[0, 1] > 0.995


def test_a_batch_lists_its_troubles_first_and_keeps_names_as_text(cli, page, captures):
    folder = captures(3, (48, 56))
    np.save(folder / "c2.npy", np.load(folder / "c2.npy")[::-1])
    (folder / "c1.npy").rename(folder / f"d{HOSTILE}.npy")
    (folder / f"e{HOSTILE}.npy").write_text("broken")
    cli("reconstruct", folder, "-i", "cacti", "-r", "fast", "-o", "x.zarr")
    assert cli("report", "x.zarr", "--captures", "2 - 3")[0] == 0
    shown = page()
    expect(shown.locator("#captures td b")).to_have_text(["failed", "mismatch", "good", "good"])
    expect(shown.locator("#captures")).to_contain_text(f"e{HOSTILE}.npy")
    expect(shown.locator("#captures img")).to_have_count(3)
    expect(shown.locator("#others")).to_contain_text("--captures")
    expect(shown.locator("#verdict")).to_contain_text("Do not use this cube")
    limit = shown.evaluate("residual.data[1].marker.cmax")
    shown.get_by_role("button", name="Show 3").click()
    expect(shown.locator("#name")).to_contain_text(HOSTILE)
    expect(shown.locator("#name")).to_be_focused()
    assert shown.evaluate("residual.data[1].marker.cmax") == limit
    first = shown.locator("#position").inner_text()
    shown.locator("#play").click()
    expect(shown.locator("#position")).not_to_have_text(first)
    assert shown.title() == "x.zarr - snapcube"
    for wrong in ("0", "5", "3-2", "first", ""):
        status, _, said = cli("report", "x.zarr", "--captures", wrong, "-o", "other.html")
        assert status == 2 and "1 to 4" in said


def test_a_notebook_shows_the_same_page_and_says_if_it_is_shrunk(page, rig, monkeypatch):
    instrument, scene, snapshot = rig("sd-cassi")
    result = snapcube.reconstruct(snapshot, instrument, "fast")
    monkeypatch.setattr(report_page, "MOST_VOXELS", scene.size)
    Path("report.html").write_text(snapcube.draw(result, truth=scene)._repr_html_(), "utf-8")
    frame = page(lambda page: page.frame_locator("iframe")).frame_locator("iframe")
    expect(frame.locator("#notes")).to_contain_text("one pixel in 2")
    expect(frame.locator("#error")).to_be_visible()
    assert "capture" not in result.dims


def test_a_result_of_the_first_release_has_a_page_but_no_verdict(cli, page):
    zipfile.ZipFile(Path(__file__).parents[1] / "data/format-1.zip").extractall()
    assert cli("report", "result.zarr")[0] == 0
    expect(page().locator("#summary")).to_contain_text(re.compile("not judged", re.I))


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
