VERSION := $(shell cat .python-version)
BIN := .venv/bin
IS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
PYTHON = $(shell for name in python$(VERSION) python3; do $$name $(IS_VERSION) && echo $$name && break; done)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# The tests start many processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint check test docs bench venv

demo: .venv/train.installed
	$(BIN)/matchstage demo

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST) -m 'not slow'

test: lint
	$(PYTEST)

docs: .venv/dev.installed
	$(BIN)/python scripts/reference.py

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.recvae $(DATA)
	$(BIN)/python -m benchmarks.sessions $(DATA) results
	$(BIN)/python -m benchmarks.tables $(DATA)
	$(BIN)/python -m benchmarks.auto $(DATA)
	$(BIN)/python -m benchmarks.catalog $(DATA)
	$(BIN)/python -m benchmarks.indexes $(DATA) results
	$(BIN)/python -m benchmarks.rules $(DATA)
	$(BIN)/python -m benchmarks.similar $(DATA)
	$(BIN)/python -m benchmarks.audience $(DATA)
	$(BIN)/python -m benchmarks.reading $(DATA)
	$(BIN)/python -m benchmarks.databases $(DATA)
	$(BIN)/python -m benchmarks.serving $(DATA)
	$(BIN)/python -m benchmarks.cluster $(DATA)
	$(BIN)/python -m benchmarks.pipeline $(DATA)
	$(BIN)/python -m benchmarks.product $(DATA)

venv: .venv/pyvenv.cfg

# A .venv from another version of Python is made again.
ifneq ($(shell $(BIN)/python $(IS_VERSION) && echo current),current)
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	@$(or $(PYTHON),false) $(IS_VERSION) || { \
	    echo "matchstage needs Python $(VERSION), and python$(VERSION) is not on the PATH." \
	        "Get it with 'uv python install $(VERSION)', 'pyenv install $(VERSION)'," \
	        "or from python.org, and run make again." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/%.installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --editable '.[$*]'
	touch $@
