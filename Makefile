# Shortcuts over CMake. ARGS goes to conformance-run or to ctest.
PRESET ?= default
BUILD := $(if $(filter default,$(PRESET)),build,build-$(PRESET))
JOBS ?= $(shell nproc)
SLOW := slow-repeats slow-lint slow-sanitize slow-fuzz slow-source
FUZZ_SECONDS ?= 120

.PHONY: run test test-wheel test-slow $(SLOW) bench strength programs deb wheel configure test-packages test-programs \
	lint lint-base clean
.NOTPARALLEL:

run: programs
	$(BUILD)/conformance-run --json $(BUILD)/report.json --html $(BUILD)/report.html $(ARGS)

test: test-programs
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure $(ARGS)

test-wheel: test-packages wheel
	build/python/bin/python -B -m pytest -q tests/packaging/test_wheel.py

# What CI has no time for. A part that fails does not stop the others.
test-slow:
	$(MAKE) --no-print-directory --keep-going $(SLOW)

slow-repeats: test-programs
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure -C slow -L slow $(ARGS)

slow-lint: configure
	.ci/lint --all

# This build has no CUDA Toolkit, so it also shows that none is needed.
slow-sanitize:
	$(MAKE) --no-print-directory configure PRESET=sanitize
	cmake --build build-sanitize -j $(JOBS) --target conformance-run unit_tests
	build-sanitize/tests/unit_tests --gtest_brief=1
	build-sanitize/conformance-run --precision strict --shard 9/10

slow-fuzz: test-packages
	tests/fuzz/run $(FUZZ_SECONDS)

# What `pip install .` compiles, for the default GPU architectures.
slow-source: test-packages
	cmake/make-wheel build-wheel/dist
	CONFORMANCE_DIST_DIR=build-wheel/dist build/python/bin/python -B -m pytest -q tests/packaging/test_wheel.py

bench: programs
	$(BUILD)/conformance-run --bench $(ARGS)

strength: configure
	cmake --build $(BUILD) -j $(JOBS) --target conformance-run conformance-report conformance-emulate variants
	python3 tests/faults/strength.py $(BUILD) $(ARGS)

programs: configure
	cmake --build $(BUILD) -j $(JOBS) --target conformance-run conformance-report conformance-emulate

deb: programs
	@cmake/install-packages dpkg-dev file
	cd $(BUILD) && cpack -G DEB
	mkdir -p dist && cp $(BUILD)/*.deb dist

wheel: programs
	cmake/make-wheel dist $(BUILD)

configure:
	@cmake/install-packages
	cmake --preset $(PRESET) $(CMAKE_ARGS)

test-packages:
	@tests/install-packages

test-programs: test-packages configure
	cmake --build $(BUILD) -j $(JOBS)

lint: configure
	.ci/lint

# Records that HEAD is clean, so that later runs of clang-tidy start from it.
lint-base:
	@test -z "$$(git status --porcelain)" || { echo "Commit your changes first."; exit 2; }
	$(MAKE) --no-print-directory lint
	git rev-parse HEAD >.ci/lint-base

clean:
	rm -rf build build-sanitize build-fuzz build-wheel dist
