PYTHON ?= python3
ARGS ?=
# A build of torch from PyTorch's own index, such as cpu or cu126, in place of PyPI's. .venv keeps it.
TORCH = $(patsubst .venv/torch-%,%,$(wildcard .venv/torch-*))
TORCH_INDEX = https://download.pytorch.org/whl/$(TORCH)
BIN := .venv/bin
INSTALL = -m pip install --quiet --constraint constraints.txt
INSTALL_NEEDS = pyproject.toml constraints.txt $(TORCH:%=.venv/torch-%) | $(BIN)/pip
DOWNLOAD_NOTE = $(if $(TORCH)$(wildcard .venv/installed),, Most of the download is for CUDA: without a GPU, add TORCH=cpu.)
# For a machine that has the dependencies but no network: Seedbed runs from this tree.
FROM_TREE = PYTHONPATH="$(CURDIR):$(CURDIR)/actor:$(CURDIR)/learner:$(CURDIR)/protos$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

.PHONY: train test test-slow test-docker test-gpu bench-gpu chaos soak lint bench learn protos

train: .venv/installed
	$(BIN)/seedbed train $(or $(ARGS),dqn CartPole-v1)

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

test-slow: .venv/installed-slow
	$(BIN)/pytest -m 'slow and not gpu' $(ARGS)

test-docker: .venv/installed-dev
	$(BIN)/pytest -m docker $(ARGS)

test-gpu:
	@$(PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else f"This needs a GPU, and torch {torch.__version__} sees no CUDA device.")'
	$(FROM_TREE) -m pytest -m gpu tests/learner/cuda $(ARGS)

bench-gpu:
	$(FROM_TREE) benchmarks/gpu.py $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/pytest -m chaos --capture=no $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python benchmarks/soak.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/installed-dev $(patsubst benchmarks/peers/requirements-%.txt,.peers/%/installed,$(wildcard benchmarks/peers/requirements-*.txt))
	$(BIN)/python benchmarks/peers/compare.py $(ARGS)
	$(if $(ARGS),,set -e; for part in serving stalls sampling replay_memory prefetch; do \
		$(BIN)/python benchmarks/micro/$$part.py; done)

learn: .venv/installed-learn
	$(BIN)/python benchmarks/learning/learn.py $(ARGS)

# With the oldest toolchain that we support: generated code refuses an older runtime than its own.
protos:
	$(PYTHON) -m venv .peers/protoc
	.peers/protoc/bin/pip install --quiet grpcio-tools==1.71.0
	.peers/protoc/bin/python -m grpc_tools.protoc -Iseedbed_protos=protos \
		--python_out=protos --pyi_out=protos $(patsubst protos/%,seedbed_protos/%,$(wildcard protos/*.proto))

# pip is the last thing that venv makes. After a try that failed earlier, the links may lead to
# another Python, and venv would keep them.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 14) else "Seedbed needs Python 3.11 to 3.14, and $(PYTHON) is %d.%d. Name another, as in: make train PYTHON=python3.12" % sys.version_info[:2])'
	@$(PYTHON) -c 'import sys, importlib.util; sys.exit(None if importlib.util.find_spec("ensurepip") else "$(PYTHON) cannot make a virtual environment. On Debian or Ubuntu, run: sudo apt-get install python3.%d-venv" % sys.version_info[1])'
	@rm -f $(BIN)/python $(BIN)/python3
	$(PYTHON) -m venv .venv

# Without its dependencies, whose pinned versions that index may not have.
.venv/torch-%: constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) --force-reinstall --no-deps --index-url $(TORCH_INDEX) torch
	rm -f .venv/torch-*
	touch $@

.venv/installed: $(INSTALL_NEEDS)
	@echo "Installing Seedbed into .venv; the first time takes a few minutes.$(DOWNLOAD_NOTE)"
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/installed-dev: $(INSTALL_NEEDS)
	@echo "Installing Seedbed and its test tools into .venv.$(DOWNLOAD_NOTE)"
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch .venv/installed $@

.venv/installed-slow: .venv/installed-dev
	$(BIN)/python $(INSTALL) --editable '.[robotics,textworld]'
	touch $@

.venv/installed-learn: .venv/installed-dev
	$(BIN)/python $(INSTALL) --editable '.[learn]'
	touch $@

.peers/%/installed: benchmarks/peers/requirements-%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/pip install --quiet --requirement $<
	touch $@
