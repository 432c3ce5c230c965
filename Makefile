PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs wheel

demo: .venv/installed
	$(BIN)/snapcube demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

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

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed
