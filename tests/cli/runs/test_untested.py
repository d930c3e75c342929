"""What was not tested is never shown as passed."""

import json
import sys

import pytest

from support.commands import attempt, report_tool, statuses
from support.paths import BUILD, ROOT
from support.samples import NUMPY_GATED_ADD, gated_add_case

pytestmark = pytest.mark.each_backend

EMPTY = ["--case", "gated_add/empty/T=float32", "--case", "sigmoid/empty", "--case", "mul/empty"]
OTHERS = "def sigmoid(x): return x\ndef mull(inputs, outputs, attrs): pass\n"


@pytest.mark.emulator_only
@pytest.mark.parametrize("size", ["2**62", "2**70"])
def test_impossible_workspace_fails(run, script, case_file, size):
    source = f"WORKSPACE = lambda i, o, a: {size} if i['X'].shape[1] == 4 else 0\n{NUMPY_GATED_ADD}"
    result = run(case_file(gated_add_case(), gated_add_case("narrow", 4)), "--impl", script(source))
    assert (statuses(result), result.failed_names) == (["pass", "fail"], {"workspace"})


@pytest.mark.emulator_only
def test_request_of_which_nothing_ran_names_what_was_meant(run, script):
    result = run(*EMPTY, "--impl", script(NUMPY_GATED_ADD + OTHERS))
    assert result.code == 2 and result.report["summary"]["pass"] > 0
    assert "sigmoid does not take (inputs, outputs, attrs)" in result.out
    assert "mull; is that misspelt?" in result.out


@pytest.mark.emulator_only
def test_helper_may_share_an_operators_name(run, script):
    assert run(*EMPTY[:2], "--impl", script(NUMPY_GATED_ADD + OTHERS)).code == 0


@pytest.mark.emulator_only
def test_merged_shards_know_of_an_untested_request(run, script, tmp_path):
    shards = [tmp_path / f"{i}.json" for i in range(2)]
    for i, shard in enumerate(shards):
        run(*EMPTY, "--impl", script(NUMPY_GATED_ADD), "--shard", f"{i}/2", "--json", shard)
    merged = report_tool("merge", *shards)
    assert merged.returncode == 2 and "requested" in merged.stdout


def test_stream_order_is_not_passed_after_a_wait(run, case_file):
    (case,) = run(case_file(gated_add_case()), variant="waits_for_its_stream").report["cases"]
    assert case["status"] == "pass"
    assert [check["status"] for check in case["checks"] if check["name"] == "stream_order"] == ["skip"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("variant", "width", "check"),
    [
        ("reads_in_alignment_slack", 7, "memcheck"),
        ("syncwarp_leaves_itself_out", 8, "synccheck"),
        ("wrong_under_sanitizer", 64, "memcheck"),
    ],
)
def test_failure_only_under_the_sanitizer_fails(run, case_file, variant, width, check):
    case = gated_add_case(width=width)
    for tensor in case["inputs"].values():
        tensor["shape"][0] = 3
    assert run(case_file(case), variant=variant).code == 0
    result = run(case_file(case), "--sanitize", variant=variant)
    assert result.code == 1 and check in result.failed_names, result.out


def test_unknown_variant_stops_the_run(run):
    result = run("--case", "add/empty", variant="float46")
    assert result.code == 2 and "float46" in result.err


@pytest.mark.emulator_only
def test_fault_that_another_check_catches_survives(tmp_path):
    entry = {"op": "cast", "fault": "saturates", "check": "canaries", "what": ""}
    (tmp_path / "catalogue.jsonl").write_text(json.dumps(entry))
    (tmp_path / "tests").symlink_to(BUILD / "tests")
    for program in ("conformance-run", "conformance-report"):
        (tmp_path / program).symlink_to(BUILD / program)
    command = [
        sys.executable,
        ROOT / "tests/faults/strength.py",
        tmp_path,
        "--catalogue",
        tmp_path / "catalogue.jsonl",
    ]
    done = attempt(*command)
    assert done.returncode == 1 and "canaries must catch it" in done.stdout


@pytest.mark.emulator_only
def test_too_wide_row_is_skipped_before_any_call(run, script, case_file):
    case = gated_add_case(width=2**26 + 1)
    result = run(case_file(case), "--impl", script(f"WORKSPACE = lambda *_: os.abort()\n{NUMPY_GATED_ADD}"))
    assert statuses(result) == ["skip"] and "above the 2^26" in result.report["cases"][0]["message"]
