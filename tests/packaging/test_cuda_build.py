"""What a build with the CUDA Toolkit does on other people's machines. It needs no GPU."""

import json
import os

import pytest

from support.commands import attempt, shell
from support.paths import BUILD, ROOT, RUN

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


def compile_commands(folder, *settings):
    """Those of a fresh build, by source. CI's own names one architecture, so it can't show the default."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    shell("cmake", "--preset", "default", "-B", folder, *settings, cwd=ROOT, env=environment)
    entries = json.loads((folder / "compile_commands.json").read_text())
    return {entry["file"]: entry["command"] for entry in entries}


def test_default_build_holds_code_for_ampere_and_hopper(tmp_path):
    kernels = [command for file, command in compile_commands(tmp_path).items() if file.endswith(".cu")]
    assert kernels and all("sm_80" in command and "sm_90" in command for command in kernels)


def test_toolkit_can_be_left_out(tmp_path):
    commands = compile_commands(tmp_path, "-DCONFORMANCE_CUDA=OFF").values()
    assert commands and not any("nvcc" in command or "HAS_CUDA" in command for command in commands)
