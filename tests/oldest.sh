#!/usr/bin/env bash
# Tests the oldest versions that pyproject.toml declares, in three sets under build/oldest:
#   gpu-machine   Python 3.12, torch 2.11 and Triton 3.6, without imagecodecs or openpyxl
#   train         the minimum of every other package, laid over that
#   losses        the oldest torch and NumPy, laid over .venv
# `tests/oldest.sh install` only installs them, which takes about 11 GB.
set -euo pipefail
cd "$(dirname "$0")/.."
sets="$PWD/build/oldest" python="$PWD/build/oldest/gpu-machine/bin/python"

# Prints a list of requirements, each pinned to its minimum.
minimums() {
  .venv/bin/python -c "
import tomllib
project = tomllib.load(open('pyproject.toml', 'rb'))['project']
print(*project['optional-dependencies'].get('$1', project['dependencies']), sep='\n')" | sed 's/>=/==/'
}

if [ "${1:-}" = install ]; then
  rm -rf "$sets"
  "${OLDEST_PYTHON:-python3.12}" -m venv "$sets/gpu-machine"
  install=(-m pip install --quiet --no-compile --no-warn-conflicts)
  train=$(minimums train)
  "$python" "${install[@]}" $(grep ^torch <<<"$train") \
    $(grep -v -E '^(torch|imagecodecs|openpyxl)' <<<"$train" | sed 's/==/>=/') \
    cmake hypothesis mpmath ninja pybind11 pytest pytest-xdist scikit-build-core
  FUZZYKERNELS_CUDA=OFF PATH="$sets/gpu-machine/bin:$PATH" \
    "$python" "${install[@]}" --no-build-isolation --no-deps --editable .
  # With its dependencies, timm would bring another torch. The oldest TensorBoard needs pkg_resources.
  "$python" "${install[@]}" --only-binary :all: --target "$sets/train" 'setuptools<82' \
    $({ minimums losses && echo "$train"; } | grep -v -E '^(torch|timm)')
  "$python" "${install[@]}" --no-deps --target "$sets/train" $(grep ^timm <<<"$train")
  .venv/bin/python "${install[@]}" --target "$sets/losses" $(minimums losses)
  exit
fi

export OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
pytest=(-m pytest -q -p xdist.plugin -n 2 --dist worksteal)

"$python" "${pytest[@]}" tests/backends/test_triton_compiles.py tests/trainer/test_first_contact.py \
  tests/cli/test_missing_packages.py tests/losses --targets reference/20,cpu/20,triton/20 \
  -k "not (fewer or spills and bfloat16)"
"$python" -m tools.gpu_check --rehearse --installed --out "$sets/check" --work "$sets/check-work"

PYTHONPATH="$sets/train" "$python" "${pytest[@]}" tests/trainer/test_first_contact.py \
  tests/features/test_offline.py tests/data/test_deep_images.py tests/data/test_pixels.py \
  tests/survey/test_next_round.py tests/trainer/test_options.py \
  tests/studies/test_ensembling.py -k "not (test_options or test_ensembling or resnet) or tensorboard or pictures"

# That torch itself gives a float32 scalar's forward-mode derivative in float64. Lightning would
# import .venv's torchvision, which needs its own torch.
PYTHONPATH="$sets/losses" .venv/bin/python "${pytest[@]}" tests/losses tests/test_nn.py \
  tests/test_compat.py --targets cpu/12,cuda-ascending/12 -m "not spawns" -k "not forward_mode" \
  --ignore tests/losses/test_frameworks.py
