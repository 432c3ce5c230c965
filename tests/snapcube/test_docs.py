import re
import runpy
import sys
from pathlib import Path

import pytest

import snapcube
from snapcube.cubes.settings import read_settings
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


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_draws_its_picture(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])
    runpy.run_path(str(script))
    (picture,) = Path().glob("*.png")
    assert (ROOT / "docs" / picture.name).exists()
