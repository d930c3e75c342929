"""PyTorch references on the command line."""

import json

import pytest

from support.checks import run_in
from support.paths import RUN

REFERENCES = """import torch

def scaled_rows(x, rows, factor):
    return x[rows] * factor

def softmax(logits):
    return logits.softmax(0)

EXAMPLES = {"scaled_rows": (torch.randn(6, 20), torch.tensor([0, 5, 2]), 0.5), "softmax": torch.randn(4, 3)}
AXES = {"scaled_rows": {"x": ("table", "width"), "rows": ("count",)}}
"""
IMPLEMENTATION = """import numpy as np
DEVICE = "cpu"
DTYPES = ["float32"]

def scaled_rows(inputs, outputs, attrs):
    x, rows = np.asarray(inputs["x"]), np.asarray(inputs["rows"])
    result = x[rows] * np.float32(attrs["factor"])
    result[:, {wrong_from}:] = 0
    return result
"""


@pytest.fixture
def command_line(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")

    def invoke(*arguments, rows=(0, -1), wrong_from=10000, references=REFERENCES):
        (folder / "references.py").write_text(references)
        (folder / "mine.py").write_text(IMPLEMENTATION.format(wrong_from=wrong_from))
        x = {"dtype": "float32", "shape": [3, "$width"], "fill": {"uniform": [1, 2]}}
        inputs = {"x": x, "rows": {"dtype": "int32", "shape": [2], "values": rows}}
        case = {"name": "n", "matrix": {"width": [4, 40]}, "attrs": {"factor": 3}, "inputs": inputs}
        (folder / "cases.json").write_text(json.dumps({"format": 1, "op": "scaled_rows", "cases": [case]}))
        done = run_in(
            folder,
            RUN,
            "--reference",
            "references.py",
            "--impl",
            "mine.py",
            *arguments,
        )
        return done.returncode, done.stdout + done.stderr

    return invoke


def test_a_function_serves_case_files_shards_and_shrinking(command_line):
    code, text = command_line("cases.json", "--shard", "0/2")
    assert (code, "1 passed" in text) == (0, True), text
    code, text = command_line("cases.json", "--shrink", wrong_from=16)
    assert code == 1
    assert "1 passed, 1 failed" in text
    assert "still fails with rows[1] x[1, 17]" in text


def test_exploring_varies_the_named_axes(command_line):
    code, text = command_line("--explore", "40", "--profile", "kernel")
    assert (code, " passed, 0 failed" in text) == (0, True), text
    assert command_line("--explore", "40", "--profile", "kernel", wrong_from=20)[0] == 1


def test_an_index_out_of_range_is_the_cases_fault(command_line):
    code, text = command_line("cases.json", rows=[0, 3])
    assert (code, "index 3 is out of bounds" in text) == (2, True), text


def test_an_outside_operator_takes_the_place_of_a_newly_bundled_one(command_line):
    code, text = command_line("--list")
    assert code == 0, text
    assert "\nlayer_norm/" in text
    assert "\nsoftmax/example\n" in text and "\nsoftmax/model" not in text


def test_the_examples_are_varied_with_no_case_file(command_line):
    unnamed = REFERENCES.partition("AXES")[0]
    code, text = command_line(references=unnamed, wrong_from=1000)
    assert (code, "FAIL scaled_rows/x.shape1_1025" in text) == (1, True), text
    assert "--case scaled_rows/x.shape1_1025" in text
    listed = command_line("--list", references=unnamed)[1].split()
    assert {"scaled_rows/largest", "scaled_rows/permuted_rows", "scaled_rows/factor_0.75"} <= set(listed)


def test_a_file_without_examples_says_so(command_line):
    code, text = command_line("cases.json", references="def f(x): return x")
    assert (code, "references.py: it needs EXAMPLES" in text) == (2, True), text


def test_a_case_that_zeros_would_pass_is_no_pass(command_line):
    chaotic = "x = x[rows]\n    for _ in range(40):\n        x = 2 * (3 * x).sin()\n    return 9 * x"
    code, text = command_line("cases.json", references=REFERENCES.replace("return x[rows] * factor", chaotic))
    assert (code, "zeros in all of output would pass" in text) == (2, True), text
