PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs wheel oldest

demo: .venv/installed
	$(BIN)/snapcube demo

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# Builds the wheel from the sdist, and runs the demo from it outside the checkout.
wheel: .venv/installed-dev
	rm -rf dist
	$(BIN)/python -m build --outdir dist . >/dev/null
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m venv --without-pip "$$scratch/env"; \
	where='import sysconfig; print(sysconfig.get_path("purelib"))'; \
	site=$$("$$scratch/env/bin/python" -c "$$where"); \
	$(PIP) --no-deps --target "$$site" dist/*.whl; \
	$(BIN)/python -c "$$where" > "$$site/dependencies.pth"; \
	cd "$$scratch"; env/bin/python -m snapcube demo; env/bin/python -m snapcube info >/dev/null

# Runs the tests of files and commands with each dependency at the lowest version that is declared.
# torch keeps its pinned one, since PyPI's older builds bring gigabytes of CUDA libraries.
oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q tests/cubes --ignore tests/cubes/test_measures.py tests/pipelines/test_batches.py \
		tests/snapcube/test_commands.py tests/snapcube/test_field_files.py

.venv-oldest/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv-oldest
	$(PYTHON) -c 'import re, tomllib; \
	wanted = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]; \
	print(*(re.sub(r"(\[.*\])?>=", "==", each) for each in wanted), sep="\n")' \
		| grep -v '^torch=' > .venv-oldest/pins.txt
	grep -E '^(torch|hypothesis|pytest|pytest-timeout|spectral)=' constraints.txt >> .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/pins.txt --editable . \
		hypothesis imageio pytest pytest-timeout rioxarray spectral
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed
