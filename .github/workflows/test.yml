name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  everything:
    name: Lints, tests, MPI and the manual
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  platform:
    name: ${{ matrix.os }} with ${{ matrix.api }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # Runners have no GPU of their own. Their adapters are lavapipe, Apple's virtual device and WARP.
        include:
          - { os: ubuntu-24.04-arm, api: Vulkan }
          - { os: macos-15, api: Metal }
          - { os: windows-2025, api: DX12 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1
      - name: Check the GPU
        run: |
          cargo run --locked --release -- devices
          cargo run --locked --release -- check --device gpu
      - run: cargo test --locked
      - name: Test the Python package
        run: pip install '.[test]' && pytest
