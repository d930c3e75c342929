# Copy to .github/workflows/ in a checkout of conformance. It runs on the emulator: its containers have neither
# the CUDA Toolkit nor a GPU.
name: conformance
on: [push, pull_request]
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates dpkg-dev file git make
      - uses: actions/checkout@v4
      - run: make programs CMAKE_ARGS=-DCONFORMANCE_TESTS=OFF && cd build && cpack -G DEB
      - uses: actions/upload-artifact@v4
        with: {name: package, path: build/*.deb}

  shard:
    needs: build
    runs-on: ubuntu-latest
    container: debian:12
    strategy:
      fail-fast: false
      matrix: {index: [0, 1, 2, 3]}
    env:
      INDEX: ${{ matrix.index }}
    steps:
      - uses: actions/download-artifact@v4
        with: {name: package}
      - run: apt-get update && apt-get install -y --no-install-recommends ./*.deb
      # The merge gives the verdict, and fails if a shard left no report.
      - run: conformance-run --backend emulator --shard "$INDEX/4" --json "shard-$INDEX.json" || test -s "shard-$INDEX.json"
      - uses: actions/upload-artifact@v4
        with: {name: "shard-${{ matrix.index }}", path: shard-*.json}

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - run: apt-get update && apt-get install -y --no-install-recommends ./*.deb
      - run: conformance-report merge shard-*.json -o report.json --html report.html --junit report.xml
      - uses: actions/cache/restore@v4
        if: ${{ !cancelled() }}
        with: {path: baseline.json, key: "conformance-${{ github.sha }}", restore-keys: conformance-}
      - name: Compare with the default branch
        if: ${{ !cancelled() && hashFiles('baseline.json') != '' }}
        run: conformance-report diff baseline.json report.json --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: report, path: report.*}
      - if: ${{ !cancelled() && github.ref_name == github.event.repository.default_branch }}
        run: cp report.json baseline.json
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && github.ref_name == github.event.repository.default_branch }}
        with: {path: baseline.json, key: "conformance-${{ github.sha }}"}
