"""Which tests the markers leave out, and what ctest is told about the rest."""

import os
import re
import sys

import pytest

from support.commands import attempt
from support.paths import ROOT

TESTS = """
import pytest
def test_plain(): pass
@pytest.mark.slow
def test_slow(): pass
@pytest.mark.sampled(2)
@pytest.mark.parametrize("n", range(3))
def test_some(n): pass
@pytest.mark.gpu
def test_gpu(backend): assert backend == "cuda"
@pytest.mark.each_backend
class TestEach:
    def test_both(self, backend): pass
    @pytest.mark.emulator_only
    def test_host(self, backend): pass
    @pytest.mark.gpu
    def test_device(self, backend): pass
"""
ON_EMULATOR = {"plain", "both[emulator]", "host[emulator]", "some[0]", "some[2]"}
ON_GPU = {"gpu", "both[cuda]", "device[cuda]"}


@pytest.fixture
def run_pytest(tmp_path):
    def invoke(text, *arguments, gpu=False):
        program = tmp_path / "conformance-run"
        program.write_text("#!/bin/sh\n" + ("" if gpu else "echo conformance-run: no usable CUDA device >&2"))
        program.chmod(0o755)
        (tmp_path / "conftest.py").symlink_to(ROOT / "tests/conftest.py")
        (tmp_path / "test_some.py").write_text(text)
        command = [sys.executable, "-B", "-m", "pytest", "-rp", "-c", ROOT / "tests/pytest.ini", *arguments]
        environment = os.environ | {"CONFORMANCE_BUILD_DIR": str(tmp_path)}
        done = attempt(*command, "--confcutdir", tmp_path, tmp_path, env=environment)
        return done.returncode, set(re.findall(r"^PASSED .*::test_(.*)", done.stdout, re.MULTILINE))

    return invoke


@pytest.mark.parametrize(
    ("gpu", "markers", "code", "passed"),
    [
        (False, "", 0, ON_EMULATOR),
        (True, "", 0, ON_EMULATOR | ON_GPU | {"some[1]"}),
        (True, "gpu", 0, ON_GPU),
        (False, "gpu", 77, set()),
        (False, "slow", 0, {"slow", "some[1]"}),
    ],
)
def test_selection(run_pytest, gpu, markers, code, passed):
    assert run_pytest(TESTS, "-m", markers, gpu=gpu) == (code, passed)


@pytest.mark.parametrize(("body", "code"), [("pass", 77), ("assert False", 1)])
def test_skipped_test_is_a_skip_for_ctest_and_hides_no_failure(run_pytest, body, code):
    assert run_pytest(f"import pytest\ndef test_a(): {body}\ndef test_b(): pytest.skip('why')")[0] == code
