PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SERVERS := .venv/servers

.PHONY: demo test test-cluster test-cluster-ci servers quick lint install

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

# The cluster's main faults, which CI runs.
test-cluster-ci: $(INSTALLED)
	$(BIN)/pytest -m 'cluster and ci'

# PostgreSQL and an S3 server, for the cluster tests.
servers: $(INSTALLED)
	test -x $(SERVERS)/bin/weed -a -x $(SERVERS)/bin/postgres || \
		micromamba create --yes --quiet --prefix $(CURDIR)/$(SERVERS) --channel conda-forge postgresql seaweedfs

quick: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not slow and not cluster'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
