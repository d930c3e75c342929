"""What a build with the CUDA Toolkit does on other people's machines. It needs no GPU."""

import os

import pytest

from support.commands import attempt, shell
from support.paths import BUILD, RUN

pytestmark = pytest.mark.skipif(
    not (BUILD / "tests/variants_cuda.so").exists(), reason="this build has no CUDA backend"
)


def test_gpu_with_an_old_driver_is_not_no_gpu(tmp_path):
    source = 'extern "C" int cuDriverGetVersion(int* version) { *version = 11040; return 0; }'
    shell("g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    for backend in ("auto", "cuda"):
        command = [RUN, "--case", "add/empty", "--backend", backend]
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        done = attempt(*command, env=environment)
        assert done.returncode == 2
        assert "GPU cannot be used" in done.stderr and "no usable CUDA device" not in done.stderr


def test_programs_hold_code_for_ampere_too():
    program = RUN.read_bytes()
    assert b"-arch sm_80" in program and b"-arch sm_90" in program
