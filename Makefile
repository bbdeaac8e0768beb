# Every target sets up what it needs in .venv. The machine needs Python 3.11+ and a C++ compiler.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(abspath $(BIN)):$(PATH)
NATIVE := $(shell find csrc python_api -type f)
EMULATOR := $(wildcard tests/emulator/*.h tests/emulator/*.cpp)

.PHONY: demo test lint format bench gpu-check clean

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/fuzzykernels train foc syn-ce-fuzzy --epochs 10 --out runs/demo

test: lint
	$(BIN)/python -c "import fuzzykernels._cpu"
	$(BIN)/fuzzykernels doctor
	tests/build.sh emulated -DCMAKE_BUILD_TYPE=Release
	$(BIN)/pytest -n 2 --targets reference,cpu,triton,cuda-ascending
	$(BIN)/pytest benchmarks --benchmark-disable -k "small and not compile"
	tests/sanitize.sh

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
	$(BIN)/fuzzykernels bench --device cpu --json benchmarks/cpu.json

# Uses the machine's own packages, and not .venv. See docs/gpu-check.md.
OUT ?= build/gpu-check
gpu-check:
	PATH="$${PATH#$(abspath $(BIN)):}" $(PYTHON) -m tools.gpu_check --out "$(OUT)" $(ARGS)

clean:
	rm -rf .venv build

# An editable install, made again whenever the compiled code changes.
.venv/installed: pyproject.toml CMakeLists.txt $(NATIVE)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[train,dev]"
	touch $@
