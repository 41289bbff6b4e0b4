PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-browser test-servers test-kubernetes test-slurm bench soak lint format proto pins

setup: .venv/installed
	@sh scripts/get-nats-server.sh $(BIN)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/make-venv.py .venv
	$(BIN)/python -m pip install --quiet -r constraints.txt
	$(BIN)/python -m pip install --quiet -c constraints.txt --no-build-isolation -e '.[kubernetes,snmp,dev]'
	@touch $@

demo: setup
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n 3 --dist worksteal -m 'not browser and not cluster and not kubernetes and not slurm'

test-browser: setup
	$(BIN)/pytest -n 2 -m browser tests/console

# The tests that kill, cut off and fill NATS servers, on the system's server and on a current one.
# NATS_SERVER names that one; by default it is Debian 13's.
NATS_SERVER ?= .venv/current/nats-server
ON_CURRENT := WATTSHED_TEST_NATS_SERVER='$(abspath $(NATS_SERVER))' \
	WATTSHED_TEST_JETSTREAM='sync_interval: always'

test-servers: setup $(NATS_SERVER)
	$(BIN)/pytest -n 2 -m cluster
	$(ON_CURRENT) $(BIN)/pytest -n 2 -m 'cluster or faults'

.venv/current/nats-server: | .venv/installed
	@sh scripts/get-nats-server.sh $(@D) trixie

test-kubernetes: setup
	@sh scripts/get-kubernetes.sh .venv/kubernetes
	$(BIN)/pytest -m kubernetes tests/kubernetes

test-slurm: setup
	@sh scripts/get-slurm.sh
	$(BIN)/pytest -n 2 -m slurm tests/slurm

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

SEEDS ?= 10000
FAULTS := WATTSHED_TEST_FAULT_ROUNDS=3 $(BIN)/pytest -s tests/system/test_faults.py

soak: setup $(NATS_SERVER)
	$(BIN)/python -m tests.simulator 0 $(SEEDS)
	$(FAULTS)
	$(ON_CURRENT) $(FAULTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

proto: setup
	$(BIN)/python proto/generate.py

pins:
	{ head -1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt
