# Every target sets up what it needs in .venv. The machine needs Python 3.11+ and a C++ compiler.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(abspath $(BIN)):$(PATH)
NATIVE := $(shell find csrc python_api -type f)
EMULATOR := $(wildcard tests/emulator/*.h tests/emulator/*.cpp)

.PHONY: demo test test-fast test-oldest test-builds emulated checked lint format bench gpu-model \
	gpu-check clean

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/fuzzykernels train foc syn-ce-fuzzy --epochs 10 --out runs/demo

# The two workers fill two cores, so each has one thread. Tests of the kernels ask for more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# What this leaves out, test-oldest runs.
test:
	$(MAKE) -j lint test-builds
	$(BIN)/python -c "import fuzzykernels._cpu"
	$(BIN)/fuzzykernels doctor
	$(PYTEST) --durations 15 --targets reference,cpu/2,triton/2,cuda-ascending/2 \
		--ignore tests/trainer/test_first_contact.py -k "not (spills and float32)"
	$(BIN)/pytest benchmarks --benchmark-disable -k "small and not compile"
	OMP_NUM_THREADS=1 tests/sanitize.sh

test-fast: .venv/installed
	$(PYTEST) -q --targets reference/4,cpu/4 -m "not (spawns or traces or large)" \
		--ignore tests/backends --ignore tests/report/browser --ignore tests/studies --ignore tests/tools

test-oldest: build/oldest/installed .venv/installed emulated
	tests/oldest.sh

build/oldest/installed: pyproject.toml tests/oldest.sh CMakeLists.txt $(NATIVE) | .venv/build-tools
	tests/oldest.sh install
	touch $@

test-builds: .venv/installed emulated checked

emulated checked: | .venv/build-tools
	nice tests/build.sh $@

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(EMULATOR)

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE) $(EMULATOR)

bench: .venv/installed
	rm -f benchmarks/cpu.json benchmarks/sweeps.json benchmarks/training.json docs/rooflines.png docs/sweeps.png
	$(BIN)/fuzzykernels bench --device cpu --json benchmarks/cpu.json --plot docs/rooflines.png
	$(BIN)/fuzzykernels bench --device cpu --suite sweeps --json benchmarks/sweeps.json --plot docs/sweeps.png
	$(BIN)/fuzzykernels bench --device cpu --suite training --json benchmarks/training.json
	$(BIN)/python -m tools.doc_tables

gpu-model: .venv/installed emulated
	$(BIN)/python -m tools.gpu_model --json benchmarks/gpu-model.json
	$(BIN)/python -m tools.host_time
	$(BIN)/python -m tools.doc_tables

# Uses the machine's own packages, and not .venv. See docs/gpu-check.md.
OUT ?= build/gpu-check
PART ?= 1
gpu-check:
	PATH="$${PATH#$(abspath $(BIN)):}" $(PYTHON) -m tools.gpu_check --out "$(OUT)" --part $(PART) $(ARGS)

clean:
	rm -rf .venv build

.venv/build-tools:
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet cmake ninja pybind11
	touch $@

# An editable install, made again whenever the compiled code changes.
.venv/installed: pyproject.toml CMakeLists.txt $(NATIVE) | .venv/build-tools
	$(BIN)/pip install --quiet --editable ".[train,dev]"
	touch $@
