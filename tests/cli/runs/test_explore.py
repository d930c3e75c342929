"""Random cases find faults, and failures shrink to files that stand alone."""

import json
import math
import shlex
import shutil

from support.commands import attempt, environment_with
from support.samples import gated_add_case


def shrunk_case(result):
    (path,) = [case["shrunk"] for case in result.report["cases"] if "shrunk" in case]
    with open(path) as file:
        return path, json.load(file)["cases"][0]


def test_explored_cases_are_valid_and_nearly_valid_and_repeat(run):
    arguments = ["--explore", "200", "--case", "linear_attention", "--seed", "5"]
    cases = run(*arguments).report["cases"]
    assert [case["status"] for case in cases] == ["pass"] * 200
    assert 10 < sum("rejection" in case["tags"] for case in cases) < 100
    assert [case["checks"] for case in run(*arguments).report["cases"]] == [case["checks"] for case in cases]
    assert [case["checks"] for case in run(*arguments[:-1], "6").report["cases"]] != [
        case["checks"] for case in cases
    ]


def test_explored_failure_has_a_command_that_repeats_it(run):
    result = run("--explore", "60", "--case", "gated_add", variant="last_vector_stored_whole")
    case = [case for case in result.report["cases"] if case["status"] == "fail"][-1]
    again = attempt(*shlex.split(case["reproduce"]), env=environment_with("last_vector_stored_whole"))
    assert f"FAIL {case['id']}\n" in again.stdout and "0 passed, 1 failed" in again.stdout


def test_value_fault_in_a_million_elements(run, case_file, tmp_path):
    case = gated_add_case()
    for name, tensor in case["inputs"].items():
        tensor["shape"] = [1000, 1 if name == "gate" else 1000]
    case["inputs"]["X"]["patches"] = [{"at": [613, 777], "value": -0.0}]
    case["inputs"]["Y"]["patches"] = [{"at": [613, 777], "value": -0.0}]
    case["inputs"]["gate"]["fill"] = {"uniform": [1, 2]}
    shrinking = ("--shrink", "--shrink-dir", tmp_path / "s")
    result = run(case_file(case), "--precision", "strict", *shrinking, variant="loses_negative_zero")
    path, shrunk = shrunk_case(result)
    assert all(math.prod(tensor["shape"]) == 1 for tensor in shrunk["inputs"].values())
    again = run(path, "--seed", "9", "--precision", "strict", variant="loses_negative_zero")
    assert "values" in again.failed_names
    assert run(path).code == 0


def test_row_limit_shrinks_to_its_boundary(run, case_file, tmp_path):
    case = gated_add_case()
    for name, tensor in case["inputs"].items():
        tensor["shape"] = [300, 333, 1 if name == "gate" else 10]
    result = run(case_file(case), "--shrink", "--shrink-dir", tmp_path / "s", variant="rows_on_grid_y")
    path, shrunk = shrunk_case(result)
    assert shrunk["inputs"]["X"]["shape"] == [65536, 1]
    moved = shutil.move(tmp_path / "s", tmp_path / "elsewhere")
    assert run(moved, variant="rows_on_grid_y").failed_names == {"launch"}, path


def test_program_shrinks_to_the_call_that_fails(run, tmp_path):
    case = "linear_attention/small_layer/T=float16,accepted=2"
    result = run("--case", case, "--shrink", "--shrink-dir", tmp_path, variant="decay_after_update")
    _, shrunk = shrunk_case(result)
    assert "nodes" not in shrunk and "steps" not in shrunk
    assert max(math.prod(tensor["shape"]) for tensor in shrunk["inputs"].values()) <= 4


def test_state_and_addresses_survive_shrinking(run, tmp_path):
    result = run(
        "--case",
        "fold_tail/interrupted_decode",
        "--shrink",
        "--shrink-dir",
        tmp_path,
        variant="forgets_errors",
    )
    paths = [case["shrunk"] for case in result.report["cases"] if "shrunk" in case]
    assert paths and run(*paths, variant="forgets_errors").report["summary"]["pass"] == 0
    assert run(*paths).code == 0


def test_shrinking_never_replaces_a_file(run, case_file, tmp_path):
    arguments = [case_file(gated_add_case()), "--shrink", "--shrink-dir", tmp_path / "s"]
    paths = {shrunk_case(run(*arguments, variant="reads_past_end"))[0] for _ in range(2)}
    assert len(paths) == 2
