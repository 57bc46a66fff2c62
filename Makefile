VENV := .venv
BIN := $(VENV)/bin
PYTHON_VERSION ?= 3.11
UV := $(shell command -v uv || echo .uv/bin/uv)

# Where .ci/run puts the programs that some tests need.
export PATH := $(PATH):$(CURDIR)/.servers/tools/bin

.PHONY: run test-fast test test-external test-slow test-detectron2 bench check-kills check-install check-servers lint format docs install bytecode lock

run: install bytecode  ## Train, export, score and register the model that params.yaml describes
	@$(BIN)/paracap run

test-fast: install  ## Run the tests that need no subprocess, export or server
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal tests/unit

# Three processes keep two cores busy, since many tests wait on a server.
test: install bytecode  ## Also run each command end to end
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

test-external: install bytecode  ## Test against the COCO tools' Java programs, PostgreSQL and S3, and the review page
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'external and not slow' --numprocesses=2 --dist=loadfile --no-loadscope-reorder \
		$(addprefix tests/integration/,review servers metrics pipeline registry)

test-slow: install bytecode  ## Run the tests that are too long for CI
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow --numprocesses=2 --dist=worksteal

test-detectron2: install  ## Set detectron2 up (2 GB; needs micromamba), and run the tests that need it
	$(BIN)/paracap setup-detectron2
	$(BIN)/pytest -m detectron2 tests/integration/encoders

bench: install  ## Measure speed into benchmarks/results.json (needs PARACAP_TEST_DATA, Java and TRL_PYTHON)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/captioning.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/pretrained_captioning.py
	$(BIN)/python benchmarks/tuning.py

check-kills: install  ## Kill the demo twenty times, and compare its result with an undisturbed run's
	$(BIN)/python benchmarks/kills.py

check-install: install | $(UV)  ## Install the last commit from a wheel and a git URL, and caption from a bare bundle
	$(BIN)/python benchmarks/installs.py $(UV)

# Each is installed with the packages of its own day, and from /, where this project's constraints do not apply.
check-servers: install | $(UV)  ## Test a team's servers, and a worker, with the oldest MLflow and Prefect that paracap takes
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .servers/mlflow
	$(UV) pip install --quiet --directory / --python $(CURDIR)/.servers/mlflow --exclude-newer 2024-06-01 mlflow==2.12.2 boto3 psycopg2-binary setuptools
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .servers/prefect
	$(UV) pip install --quiet --directory / --python $(CURDIR)/.servers/prefect --exclude-newer 2026-05-05 prefect==3.6.29
	OMP_NUM_THREADS=1 PARACAP_TEST_SERVERS=$(CURDIR)/.servers $(BIN)/pytest -m '' tests/integration/servers

lint: install  ## Check style, types and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: install  ## Write docs/reference.md again, after a change to a command, a setting or a variable
	$(BIN)/python docs/make_reference.py

install: $(VENV)/.installed  ## Set everything up in .venv

# A run starts a dozen processes and the tests hundreds, and under PYTHONDONTWRITEBYTECODE each would compile paracap.
bytecode: install
	@$(BIN)/python -m compileall -q src components flows

lock: | $(UV)  ## Write requirements.lock again after a change to pyproject.toml
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) \
		--no-header --no-annotate --quiet --output-file requirements.lock

# Bytecode is compiled now because every stage is a new process that imports PyTorch or MLflow.
$(VENV)/.installed: pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON_VERSION) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode --requirement requirements.lock --editable .
	@touch $@

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
