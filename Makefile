PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SERVERS := .venv/servers
PACKAGES := --constraint constraints.txt --editable '.[dev]'
# Where pip is set to look for packages, as options for uv, which does not read pip's settings.
PIP_SOURCES = $(BIN)/pip config list | awk -F "'" '\
	sub(/^[^.]*[.]/, "", $$1) && $$1 ~ /^(index-url|extra-index-url|find-links)=/ && !seen[$$1]++ \
	{ for (i = split($$2, places, / +|\\n/); i; i--) if (places[i]) print "--" $$1 places[i] }'

# Python compiles only what it imports, which is quickest. Where it may not keep the result, uv compiles everything.
UV_OPTIONS := --python .venv --index-strategy unsafe-best-match $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-without-lint test-cluster test-cluster-ci servers quick lint install

install: $(INSTALLED)

# uv is faster than pip. pip takes over where only it can reach the packages, such as behind a proxy.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install $(UV_OPTIONS) $$($(PIP_SOURCES)) $(PACKAGES) || $(BIN)/pip install $(PACKAGES)
	touch $@

demo: $(INSTALLED)
	@echo "Afterwards, see the runs in MLflow with: $(BIN)/fbcc ui"
	@$(BIN)/fbcc tune demo

# Lint runs beside the tests, which leave a core idle whenever they wait for Ray or a server.
test: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs 2 lint test-without-lint

test-without-lint: $(INSTALLED)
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
