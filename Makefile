PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test kernels lint docs bench

demo: .venv/base
	$(BIN)/pgm infer asia -e smoke=yes -e dysp=yes

# Bytecode is kept even where the environment says not to, since the tests start many processes.
test: export PYTHONDONTWRITEBYTECODE :=
test: export OPENBLAS_NUM_THREADS := 1
test: export OMP_NUM_THREADS := 1
test: .venv/dev
	@$(MAKE) --no-print-directory --jobs 2 kernels .venv/bytecode
	$(BIN)/pytest -q -n auto --dist loadfile --no-loadscope-reorder

# The workers would each compile the same kernels and the same imports.
kernels: .venv/base
	$(BIN)/pgm compile

.venv/bytecode: .venv/dev
	-$(BIN)/pytest --collect-only >/dev/null
	@touch $@

lint: .venv/dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

bench: .venv/bench
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pgm needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv --without-pip .venv
	-$(PYTHON) -m pip install --quiet --root-user-action ignore --target .venv/uv uv

# uv is ten times as fast. pip serves where uv is missing, or a mirror is set for pip alone.
install = .venv/uv/bin/uv pip install --quiet --python $(BIN)/python pip --editable $(1) \
	|| { $(BIN)/python -m ensurepip && $(BIN)/python -m pip install --quiet --editable $(1); }

.venv/base: pyproject.toml | $(BIN)/python
	$(call install,.)
	@touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml | $(BIN)/python
	$(call install,'.[$*]')
	@touch $@ .venv/base
