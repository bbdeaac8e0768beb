# Builds and smoke-tests the wheels and the sdist, and publishes nothing.
# cibuildwheel's settings are in pyproject.toml.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .ci/install-nvcc
      - .github/workflows/wheels.yml
      - CMakeLists.txt
      - pyproject.toml

permissions:
  contents: read

jobs:
  wheels:
    # One Python a job: each smoke test installs torch, which takes several GB of the runner's disk.
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: [cp311, cp312, cp313, cp314]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run 'cibuildwheel>=4,<5'
        env:
          CIBW_BUILD: ${{ matrix.python }}-*
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pipx run build --sdist
      - run: pip install --no-cache-dir dist/*.tar.gz
      - run: python tests/installed_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
