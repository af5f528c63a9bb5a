PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --constraint constraints.txt --editable

.PHONY: setup demo test test-batch test-fastai test-runtime lint

setup: .venv/installed

.venv/foretell-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) .
	touch $@

.venv/installed: .venv/foretell-installed
	$(BIN)/python $(INSTALL) ".[dev]"
	touch $@

# fastai brings torchvision, which transformers would import, and which fails beside some builds
# of PyTorch.
.venv-fastai/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-fastai
	.venv-fastai/bin/python $(INSTALL) ".[fastai]" pytest
	touch $@

# Ray and Spark are large, and Spark needs Java 17 or later.
.venv-batch/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-batch
	.venv-batch/bin/python $(INSTALL) ".[onnx]" "ray[data]" pyspark pandas pytest
	touch $@

demo: .venv/foretell-installed
	$(BIN)/foretell demo

# Two processes share the cores, so a thread that waits must not spin.
test: setup
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-batch: .venv-batch/installed
	.venv-batch/bin/python -m pytest --noconftest tests/batch/test_recipes.py

test-fastai: .venv-fastai/installed
	.venv-fastai/bin/python -m pytest --noconftest tests/fastai/test_learner.py

# It installs foretell-runtime in fresh environments, with pip. ONLY picks tests by name.
test-runtime: setup
	$(BIN)/python -m pytest tests/runtime/test_install.py -k "$(ONLY)"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
