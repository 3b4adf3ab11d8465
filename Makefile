# Each target installs what it needs inside the checkout: Python packages in .venv, programs in .tools.
PYTHON ?= python3
WORKERS ?= 6

# Without cached bytecode, each of the tests' many runs of unjam would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALL := $(BIN)/python -m scripts.install_tools
NODE_MODULES := tests/scenes/node_modules/.package-lock.json
OLDER_CDS := $(patsubst %/package.json,%/node_modules/.package-lock.json,$(wildcard tests/scenes/cds/*/package.json))
WITH_SERVER := PATH="$$PATH:$(CURDIR)/.tools/valkey/bin"

.PHONY: help demo test test-fast test-all test-apps record lint bench check-install docs tools constraints

help:
	@echo "make demo           jam real queues, scan them and repair them (ARGS=--serve opens the board)"
	@echo "make test           the tests, with a live sample of every scheduler and repair (ARGS go to pytest)"
	@echo "make test-fast      the tests that need no server"
	@echo "make test-all       the tests with every release and scene, and the soak tests"
	@echo "make test-apps      watch five real applications through their faults (ARGS='-k airflow' picks one)"
	@echo "make record         record the facts of the scenes anew (ARGS is a pattern)"
	@echo "make lint           ruff, mypy and the import rules"
	@echo "make bench          the benchmarks (ARGS choose among them)"
	@echo "make check-install  install from a wheel and from git, and run what was installed"
	@echo "make docs           write docs/kinds.md from the catalogue"

demo: .venv/demo-installed
	@$(INSTALL) demo-server
	@$(WITH_SERVER) $(BIN)/unjam demo $(ARGS)

test: tools
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-fast: .venv/dev-installed
	$(BIN)/pytest -n 2 --fast $(ARGS)

record: tools $(OLDER_CDS)
	@$(INSTALL) java quartz faketime
	$(BIN)/python -m scripts.record_scenes '$(ARGS)'

# The truth tests come apart: their applications fill two cores, and would starve the scenes, which run in real time.
test-all: tools $(OLDER_CDS) tests/scenes/node-sql/node_modules/.package-lock.json
	@$(INSTALL) mariadb pg_cron java quartz faketime celery-old python-schedulers celery-sqlalchemy-old procrastinate procrastinate-old
	$(BIN)/pytest -n $(WORKERS) --dist worksteal --all-releases --ignore tests/truth $(ARGS)
	$(BIN)/pytest -n 3 --dist worksteal --all-releases tests/truth $(ARGS)

test-apps: .venv/dev-installed
	@$(INSTALL) valkey postgres node
	$(BIN)/pytest tests/apps -n 5 --maxschedchunk 1 $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(NODE_MODULES)
	@$(INSTALL) valkey postgres node celery
	$(BIN)/python -m bench $(ARGS)

check-install: .venv/dev-installed
	@$(INSTALL) valkey
	$(BIN)/pytest tests/test_install.py -m install

docs: .venv/dev-installed
	$(BIN)/python -m scripts.kinds_page

tools: $(NODE_MODULES)
	@$(INSTALL) valkey redis postgres mysql node chromium nginx celery healthchecks

# Pins the newest releases that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .tools/newest
	.tools/newest/bin/python -m pip install --quiet --editable ".[dev]"
	.tools/newest/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "unjam needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[demo]" py-rattler
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	@touch $@ .venv/demo-installed

%/node_modules/.package-lock.json: %/package-lock.json | .venv/dev-installed
	@$(INSTALL) node
	cd $* && PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm ci --loglevel=error --no-audit --no-fund
	@touch $@
