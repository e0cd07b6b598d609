PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-cluster servers quick lint install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	@echo "Afterwards, see the runs in MLflow with: $(BIN)/fbcc ui"
	@$(BIN)/fbcc tune demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not cluster'

test-cluster: $(INSTALLED)
	$(BIN)/pytest -m cluster

# For the cluster tests, which skip whatever needs these.
servers: $(INSTALLED)
	test -x .venv/servers/bin/weed || micromamba create --yes --quiet --prefix $(CURDIR)/.venv/servers --channel conda-forge postgresql seaweedfs

quick: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m 'not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
