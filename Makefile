PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
CORES = $(shell $(BIN)/python -c 'from fbcc.runtime.placement import this_machine as m; print(min(2, m().cpus))')

.PHONY: demo test test-cluster quick lint install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/fbcc tune digits trials=6 train.epochs=8 select.top=1 select.seeds=2 tracking.experiment=demo
	$(BIN)/fbcc best demo > .venv/demo.yaml
	$(BIN)/fbcc train .venv/demo.yaml train.epochs=20 scale.workers=$(CORES) tracking.experiment=demo
	@echo
	@echo "To see these runs in MLflow: $(BIN)/fbcc ui"

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not cluster'

test-cluster: $(INSTALLED)
	$(BIN)/pytest -m cluster

quick: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m 'not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
