PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test gpu-test gpu-checks lint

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

# SOURCE is a LibriSpeech subset. The benchmarks are sized for a card of 80 GB.
gpu-checks: gpu-test
	$(BIN)/python benchmarks/gpu_dump.py "$(SOURCE)"
	$(BIN)/python benchmarks/codec_step.py "$(SOURCE)"
	$(BIN)/python benchmarks/slm_training.py "$(SOURCE)" --lm 4b --pure-bf16
	$(BIN)/python benchmarks/slm_generation.py "$(SOURCE)" --lm 4b --rows 512 --batch 128

# mypy needs the folders under the name that they install as.
lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	dir=$$(mktemp -d) && trap 'rm -r "$$dir"' EXIT && ln -s "$(CURDIR)" "$$dir/qspt" && cd "$$dir" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file qspt/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(foreach folder,core data codec slm eval scripts,-p qspt.$(folder))
