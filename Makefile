PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: docs setup compile demo test lint

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# An installed package has bytecode. Where Python may not write any, each start would compile anew.
compile: $(READY)
	$(BIN)/python -m compileall -q core cluster extender operator cli sandbox

demo: compile
	$(BIN)/npusched demo

# Each worker has its own control plane, and spends much of its time waiting for it.
WORKERS ?= 4
# One thread runs each Go program's code. More only spin, where many programs share few cores.
test: export GOMAXPROCS ?= 1
test: compile
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: manifests lock test-image e2e-kind

# The image's dependencies. py-rattler only installs the sandbox's programs, and is large.
lock: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile pyproject.toml --quiet --python-version 3.11 --python-platform linux \
		--no-emit-package py-rattler --no-annotate --custom-compile-command "make lock" \
		--output-file deploy/requirements.lock $(ARGS)

# Needs buildah, root, and a base image with Python 3.11 or later: see docs/install.md.
BASE ?= python:3.12-slim
test-image: $(READY)
	NPUSCHED_BASE_IMAGE=$(BASE) $(BIN)/pytest e2e/test_chart_image.py

.PHONY: test-real

# Needs what test-image does, and Huawei's device plugin: see docs/real-nodes.md.
test-real: compile
	@$(BIN)/python -m npu_sandbox.real.needs
	NPUSCHED_BASE_IMAGE=$(BASE) $(BIN)/pytest $(or $(ARGS),e2e/real)

manifests: $(READY)
	$(BIN)/python deploy/render.py

# Needs Docker, kind and Helm. The tests start daemons of their own, so the chart goes first.
e2e-kind: export KUBECONFIG := $(CURDIR)/build/kind.kubeconfig
e2e-kind: $(READY)
	mkdir -p build
	docker build --file deploy/Dockerfile --tag npusched:e2e .
	kind create cluster --config deploy/kind.yaml --wait 2m
	trap 'kind delete cluster --name npusched' EXIT; set -e; \
	kind load docker-image npusched:e2e --name npusched; \
	helm install npusched charts/npusched -n npusched --create-namespace --set image.tag=e2e --wait; \
	helm uninstall npusched -n npusched --cascade foreground --wait; \
	NPUSCHED_E2E_KUBECONFIG="$$KUBECONFIG" $(BIN)/pytest e2e

docs: $(READY)
	$(BIN)/python -m npu_cluster.settings.reference > docs/settings.md

.PHONY: bench chaos fuzz soak

SEEDS ?= 0:2000
soak: compile
	$(BIN)/python -m tests.system scenarios $(SEEDS)

# Options go in ARGS, as in: make bench ARGS="--measure gang --nodes 256"
bench: compile
	$(BIN)/python -m bench $(ARGS)

chaos: compile
	$(BIN)/python -m bench.chaos $(ARGS)

.PHONY: conformance

# Needs real controllers in NPUSCHED_PEER_DIR; `make test` runs the same tests on stand-ins.
conformance: compile
	$(if $(NPUSCHED_PEER_DIR),,$(error set NPUSCHED_PEER_DIR: see docs/compatibility.md))
	$(BIN)/pytest -k "not stand-in" $(or $(ARGS),e2e/conformance)

fuzz: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	nice -n 19 $(BIN)/python -m bench.fuzz -max_total_time=600 -artifact_prefix=.venv/ $(ARGS)
