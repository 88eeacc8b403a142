# Every target installs what it needs first. ARGS goes to pytest or to the benchmark.
BIN := $(or $(DASH_DEV_VENV),.venv)/bin
TEST := PYTEST_ADDOPTS="$(ARGS)" scripts/test

.PHONY: help demo test test-clusters test-vm test-selinux test-all test-versions fuzz lint bench stress guest wheels
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: ## Run a scored eval in Podman, with no API key; IMAGE=NAME picks the image
	@IMAGE="$(IMAGE)" scripts/demo

test: ## Run the tests, but for the clusters' and the slow ones
	@scripts/setup test
	@$(TEST) "not slow and not clusters"

test-clusters: ## Run the tests of Apptainer and Slurm
	@scripts/setup clusters
	@$(TEST) "clusters and not slow" tests/agents tests/clusters tests/contract tests/images tests/networks

test-vm: ## Run the tests that need systemd, cgroup v2 or Docker, in a virtual machine
	@PYTEST_ADDOPTS="$(ARGS)" scripts/test-vm $(PIECES)

test-selinux: ## Run a few tests in a virtual machine with SELinux enforcing
	@DASH_VM_SELINUX=1 PYTEST_ADDOPTS="$(ARGS)" scripts/test-vm login:selinux batch:selinux

test-all: ## Run every test but those in a virtual machine
	@scripts/setup --all
	@$(TEST) "slow or not slow"

test-versions: ## Test on the oldest Inspect and Python that we declare, and on the newest
	@scripts/setup test
	@PYTEST_ADDOPTS="$(ARGS)" scripts/test-versions

SCALE ?= 100
SEED ?= $(shell date +%s)
fuzz: ## Run the property tests SCALE times as long, from a new SEED
	@scripts/setup test
	DASH_FUZZ=$(SCALE) DASH_FUZZ_SEED=$(SEED) PYTEST_ADDOPTS="--timeout=0 $(ARGS)" scripts/test "fuzz and not clusters"

lint: ## Check format, lint, types and layers
	@scripts/venv dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: ## Measure against the rivals and rewrite docs/performance.md; ARGS picks cases
	@scripts/setup test clusters bench
	@scripts/bench $(ARGS)

stress: ## Run the stress tests and rewrite their figures in the docs
	@scripts/setup clusters bench
	@scripts/isolated $(BIN)/python -m benchmarks.stress $(ARGS)

guest: ## Compile the guest into the checkout
	@scripts/venv dev
	$(BIN)/python hatch_build.py

wheels: ## Build the sdist and the release wheels into dist/
	@scripts/venv dev
	$(BIN)/uv build -q --sdist
	DASH_SANDBOXES_WHEEL_ARCH=x86_64 $(BIN)/uv build -q --wheel
	DASH_SANDBOXES_WHEEL_ARCH=aarch64 $(BIN)/uv build -q --wheel
