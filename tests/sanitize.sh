#!/usr/bin/env bash
# Builds the C++ with ASan and UBSan in build/checked and runs the parity suite on it: the CPU
# kernels, and the CUDA kernels in the emulator. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

export FK_CHECKED_BUILD="$PWD/build/checked"
tests/build.sh checked

# Python is not instrumented, so ASan must load first, and the C++ library with it for exceptions.
preload=$(ldd "$FK_CHECKED_BUILD"/_cpu*.so | awk '/libasan|libstdc\+\+/ { print $3 }' | xargs)

# Python never frees everything, so leaks are not reported. A report goes to descriptor 2 as the
# process dies, which pytest's default capture would swallow. Tests of the Python around the
# kernels are left out, and each target takes a quarter of the rest, to save time.
LD_PRELOAD="$preload" \
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:allocator_may_return_null=1:detect_stack_use_after_return=0 \
  UBSAN_OPTIONS=print_stacktrace=1 \
  PYTHONPATH="tests${PYTHONPATH:+:$PYTHONPATH}" \
  exec "$(python -c 'import sys; print(sys.executable)')" -m pytest -p parity.checked --capture=sys -q -n 2 --dist worksteal \
  tests/losses tests/features/test_study_cnn.py --targets cpu/4,cuda-descending/4 -m 'not (spawns or traces or large)' \
  -k 'not (torch_func or vmap or forward_mode or test_oracle.py or autocast or coarse_matrix or float64_goes)' "$@"
