# Copy to .github/workflows/ in your project. It runs your GPU tests on a runner that has no GPU.
# Put the wheel from conformance's `make wheel` in ci/, or install it from where you keep it.
name: kernel tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Triton needs no toolkit. For CUDA extensions, use a container that has nvcc.
    env:
      NVCC_APPEND_FLAGS: -lineinfo -gencode arch=compute_80,code=compute_80
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12", cache: pip}
      - run: pip install ci/kernel_conformance-*.whl pytest pytest-xdist .
      # Most of a first run is Triton's compiler.
      - uses: actions/cache@v4
        with: {path: ~/.triton/cache, key: "triton-${{ github.sha }}", restore-keys: triton-}
      - run: conformance-emulate --html report.html --junit report.xml pytest -n auto
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: report, path: report.*}
