"""The stand-ins for cuBLAS, cuBLASLt and cuRAND under conformance-emulate."""

import re
import shutil
from pathlib import Path

import pytest
from host_programs import Program, source_of
from library_mistakes import LACKING, MISTAKES
from library_results import PRELUDE, RESULTS

from support.building import nvcc
from support.commands import emulate, shell
from support.paths import BUILD


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    results = [Program(f"values_of_{name}", "", body) for name, body in RESULTS.items()]
    source = PRELUDE + source_of(results + MISTAKES + LACKING)
    return nvcc(tmp_path_factory.mktemp("libraries"), source, "-g", "-lcublas", "-lcublasLt", "-lcurand")


@pytest.mark.parametrize("name", RESULTS)
def test_the_results_are_right(program, name):
    done = emulate(program, f"values_of_{name}", "0")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("own", MISTAKES, ids=lambda own: own.name)
def test_a_mistake_is_found_and_the_sound_form_passes(program, own):
    sound, wrong = (emulate(program, own.name, flag) for flag in "01")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert wrong.returncode == 1 and not re.search(r"^line \d", wrong.stderr, re.MULTILINE)
    assert re.search(own.finding, wrong.stderr), wrong.stderr


@pytest.mark.parametrize("own", LACKING, ids=lambda own: own.name)
def test_what_is_lacking_is_named_and_is_no_pass(program, own):
    done = emulate(program, own.name, "0")
    assert done.returncode == 2 and re.search(own.finding, done.stderr), done.stderr


@pytest.mark.parametrize("library", ["cublas", "cublasLt", "curand"])
def test_every_function_in_the_headers_resolves(library):
    def functions_of(file):
        return set(re.findall(r" [TW] (\w+)", shell("nm", "-D", "--defined-only", file)))

    toolkit = Path(shutil.which("nvcc") or pytest.skip("there is no nvcc")).resolve().parents[1]
    headers = [*toolkit.glob("include/cublas*.h"), toolkit / "include/curand.h"]
    declared = {name for header in headers for name in re.findall(r"\w+", header.read_text())}
    real = functions_of(next(toolkit.glob(f"lib*/lib{library}.so.*"))) & declared
    # These take no handle, and only give tables for the device's own generators.
    tables = {
        f"curandGet{name}{bits}" for name in ("DirectionVectors", "ScrambleConstants") for bits in (32, 64)
    }
    assert len(real) > 20 and not real - tables - functions_of(BUILD / "ptx/libconformance-ptx.so")
