PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test gpu-test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed-all: .venv/installed
	$(BIN)/pip install -e ".[all,dev]"
	touch $@

demo: install
	$(BIN)/qspt demo

test: .venv/installed-all
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest

gpu-test: .venv/installed-all
	QSPT_TEST_GPU=1 PATH="$(CURDIR)/$(BIN):$$PATH" pytest -m gpu

# mypy needs the folders under the name that they install as.
lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	dir=$$(mktemp -d) && trap 'rm -r "$$dir"' EXIT && ln -s "$(CURDIR)" "$$dir/qspt" && cd "$$dir" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file qspt/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(foreach folder,core data codec slm eval scripts,-p qspt.$(folder))
