PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/train.installed
	$(BIN)/matchstage demo

test: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.recvae $(DATA)
	$(BIN)/python -m benchmarks.sessions $(DATA) results
	$(BIN)/python -m benchmarks.tables $(DATA)
	$(BIN)/python -m benchmarks.auto $(DATA)
	$(BIN)/python -m benchmarks.indexes $(DATA) results
	$(BIN)/python -m benchmarks.reading $(DATA)
	$(BIN)/python -m benchmarks.serving $(DATA)
	$(BIN)/python -m benchmarks.cluster $(DATA)
	$(BIN)/python -m benchmarks.product $(DATA)

.venv/%.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
