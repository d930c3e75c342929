# Shortcuts over CMake. ARGS goes to conformance-run or to ctest.
PRESET ?= default
BUILD := $(if $(filter default,$(PRESET)),build,build-$(PRESET))
JOBS ?= $(shell nproc)

.PHONY: run test bench strength programs deb wheel configure test-packages lint clean

run: programs
	$(BUILD)/conformance-run --json $(BUILD)/report.json --html $(BUILD)/report.html $(ARGS)

test: test-packages
	$(MAKE) --no-print-directory configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure $(ARGS)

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

# auditwheel puts the shared libraries that the programs need into it.
wheel:
	@cmake/install-packages python3-venv
	python3 -m venv build-wheel/tools
	build-wheel/tools/bin/pip install -q auditwheel patchelf
	rm -rf build-wheel/plain
	build-wheel/tools/bin/pip wheel . --no-deps -w build-wheel/plain --config-settings build-dir=build-wheel/cmake
	PATH="$(CURDIR)/build-wheel/tools/bin:$$PATH" auditwheel repair -w dist build-wheel/plain/*.whl

configure:
	@cmake/install-packages
	cmake --preset $(PRESET) $(CMAKE_ARGS)

test-packages:
	@tests/install-packages

lint: configure
	.ci/lint

clean:
	rm -rf build build-sanitize build-fuzz build-wheel dist
