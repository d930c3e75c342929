"""Each fault of a pipeline for Hopper is caught by its check and its lines, and its control passes."""

import json
import re

import pytest

from support.building import nvcc
from support.commands import attempt, emulate
from support.paths import ROOT

FOLDER = ROOT / "tests/faults/hopper"
SOURCE = (FOLDER / "pipeline.cu").read_text()
FAULTS = [json.loads(line) for line in (FOLDER / "catalogue.jsonl").read_text().splitlines()]
CONTROLS = sorted({entry["control"] for entry in FAULTS})


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("hopper"), SOURCE, "-std=c++17", f"-I{FOLDER}", architecture="90a")


def with_lines(says):
    """Code in braces stands for the lines that have it, after that of an inlined instruction."""

    def lines_with(code):
        numbers = [str(number) for number, line in enumerate(SOURCE.splitlines(), 1) if code[1] in line]
        return rf"(instructions.cuh:\d+ from )?source.cu:({'|'.join(numbers)})\b"

    return re.sub(r"\{(.*?)\}", lines_with, says)


@pytest.mark.parametrize("entry", FAULTS, ids=lambda entry: entry["fault"])
def test_a_fault_is_caught(program, tmp_path, entry):
    done = emulate("--json", tmp_path / "report.json", program, entry["fault"])
    cases = json.loads((tmp_path / "report.json").read_text())["cases"]
    told = [check["message"] for case in cases for check in case["checks"] if check["name"] == entry["check"]]
    assert done.returncode == 1
    assert any(re.search(with_lines(entry["says"]), message) for message in told), done.stderr


@pytest.mark.parametrize("control", CONTROLS)
def test_a_control_passes(program, control):
    done = emulate(program, control)
    assert (done.returncode, done.stdout) == (0, "cudaSuccess, 0 wrong\n"), done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("control", CONTROLS)
def test_a_control_is_right_on_a_gpu(program, control):
    done = attempt(program, control)
    if "NoKernelImage" in done.stdout:
        pytest.skip("the GPU is no Hopper")
    assert done.stdout == "cudaSuccess, 0 wrong\n"


def test_the_catalogue_has_every_variant():
    assert set(re.findall(r'"(\w+)"_v', SOURCE)) == {entry["fault"] for entry in FAULTS} | set(CONTROLS) - {
        "plain"
    }


def test_an_older_gpu_does_not_run_it(program):
    done = emulate("--arch", "sm_89", program, "plain")
    assert done.returncode != 0 and "is for sm_90, which a GPU of sm_89 cannot run" in done.stderr
