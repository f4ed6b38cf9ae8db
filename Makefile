PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q
IN_PARALLEL := --numprocesses 2 --dist worksteal

.PHONY: demo kafka-demo compile test test-slow lint docs check-docs check-wheel benchmark kafka-benchmark simulations

demo: .venv/installed
	$(BIN)/mbc-stream demo

kafka-demo: .venv/installed
	$(BIN)/python -m simulations.kafka.demo

# Compiling precedes the tests, or else each worker would compile for itself.
compile: .venv/installed-dev
	$(BIN)/mbc-stream compile

test: compile
	$(PYTEST) $(IN_PARALLEL) -m 'not slow'

# Each worker has a broker of its own.
test-slow: compile
	$(PYTEST) $(IN_PARALLEL) -m slow tests/integration

lint: check-docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	rm -rf docs/api
	$(BIN)/python scripts/generate_api_reference.py docs/api

# Fails if docs/api is out of date. `make docs` regenerates it.
check-docs: .venv/installed-dev
	set -e; expected=$$(mktemp -d); trap 'rm -rf "$$expected"' EXIT; \
	$(BIN)/python scripts/generate_api_reference.py "$$expected"; \
	diff -ru docs/api "$$expected"

# Installs a built wheel outside the checkout, without extras and with no place for compiled code beside it.
# Runs the demo there, and draws a PNG. The user's cache directory starts as a copy of the checkout's compiled code.
check-wheel: compile
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/python -m build --quiet --outdir "$$work" .; \
	$(PYTHON) -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" install --quiet --no-compile "$$work"/*.whl; \
	find "$$work"/venv/lib/*/site-packages/mbc_stream -type d -exec touch {}/__pycache__ \; ; \
	mkdir "$$work/cache"; \
	cp -R "$$($(BIN)/python -c 'from mbc_stream.native import cache; print(cache.find_writable_directory())')" "$$work/cache"; \
	cd "$$work"; \
	unset PYTHONPATH; \
	export XDG_CACHE_HOME="$$work/cache"; \
	venv/bin/mbc-stream demo; \
	venv/bin/mbc-stream simulate --concepts 1 --length 500 --output stream.csv; \
	venv/bin/mbc-stream fit stream.csv --classes c0,c1,c2,c3,c4 --save model.mbc; \
	venv/bin/mbc-stream show model.mbc --output network.png; \
	test "$$(head -c 4 network.png | tail -c 3)" = PNG

benchmark: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	$(BIN)/python -m simulations.benchmark $(DATA)

simulations: .venv/installed-dev
	$(BIN)/python -m simulations.drift

kafka-benchmark: .venv/installed
	$(BIN)/python -m simulations.kafka.benchmark

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
