PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/base
	$(BIN)/pgm infer asia -e smoke=yes -e dysp=yes

# Without bytecode, each process would compile all its imports again.
test: export PYTHONDONTWRITEBYTECODE :=
test: export OPENBLAS_NUM_THREADS := 1
test: .venv/dev
	$(BIN)/pgm compile
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

bench: .venv/bench
	$(BIN)/python benchmarks/run.py

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pgm needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

# uv is ten times as fast, but only pip reads pip's settings for a mirror or a proxy.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python --editable $(1) \
	|| $(BIN)/python -m pip install --quiet --editable $(1)

.venv/base: pyproject.toml | $(BIN)/uv
	$(call install,.)
	@touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml | $(BIN)/uv
	$(call install,'.[$*]')
	@touch $@ .venv/base
