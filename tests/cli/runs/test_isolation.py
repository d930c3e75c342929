"""No kernel, signal or report path loses a run's results."""

import json
import signal
import subprocess

import pytest

from support.commands import environment_with, statuses
from support.paths import RUN, variants_plugin
from support.samples import gated_add_case

pytestmark = pytest.mark.each_backend


def test_ten_crashes_among_good_cases(run, case_file):
    widths = [8, 1, 2, 9, 3, 4, 5, 10, 11, 1, 2, 3, 12, 4, 5, 13]
    path = case_file(*[gated_add_case(f"n{i}", width) for i, width in enumerate(widths)])
    result = run(path, "--jobs", "2", variant="crashes_by_width")
    assert result.code == 1
    assert result.report["summary"] == {"pass": 6, "fail": 10, "skip": 0, "xfail": 0, "xpass": 0}
    causes = {1: "illegal", 2: "", 3: "signal 6", 4: "exited with code 0", 5: ""}
    for width, case in zip(widths, result.report["cases"], strict=True):
        failures = [check for check in case["checks"] if check["status"] == "fail"]
        assert [check["name"] for check in failures] == (["crash"] if width in causes else [])
        assert all(causes[width] in check["message"] for check in failures)
        assert ("last words" in case.get("log", "")) == (width == 3)
    assert "\x1b" not in result.out


@pytest.mark.emulator_only
def test_hang_fails_its_own_case(run, case_file):
    path = case_file(gated_add_case("before"), gated_add_case("hangs", 2), gated_add_case("after"))
    result = run(path, "--jobs", "1", "--timeout", "2", variant="hangs")
    assert statuses(result) == ["pass", "fail", "pass"]
    assert result.failed_names == {"timeout"}


@pytest.mark.emulator_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_an_incomplete_report(case_file, tmp_path, signal_number):
    path = case_file(gated_add_case("before"), gated_add_case("hangs", 2), gated_add_case("after"))
    report, page = tmp_path / "report.json", tmp_path / "report.html"
    command = [
        RUN,
        path,
        "--impl",
        variants_plugin("emulator"),
        "--jobs",
        "1",
        "-v",
        "--json",
        report,
        "--html",
        page,
    ]
    with subprocess.Popen(
        command, env=environment_with("hangs"), stdout=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("pass gated_add/before") for line in process.stdout)
        process.send_signal(signal_number)
        assert "INCOMPLETE" in process.stdout.read()
        assert process.wait(timeout=30) == 2
    saved = json.loads(report.read_text())
    assert saved["run"]["complete"] is False
    assert [case["status"] for case in saved["cases"]] == ["pass", "skip", "skip"]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cases.json", "report.html", "report.json"]


@pytest.mark.parametrize("target", ["missing/report.json", ".", "cases.json", "cases.json/report.json"])
def test_bad_report_path_is_found_before_the_run(run, case_file, tmp_path, target):
    path = case_file(gated_add_case())
    before = path.read_text()
    result = run(path, "--json", tmp_path / target)
    assert (result.code, result.out) == (2, "")
    assert str(tmp_path) in result.err
    assert path.read_text() == before


def test_report_replaces_the_old_file_in_one_step(run, backend, case_file, tmp_path):
    target = tmp_path / "kept.json"
    target.write_text("old")
    with target.open() as reader:
        assert run(case_file(gated_add_case()), "--json", target).code == 0
        assert reader.read() == "old"
    assert json.loads(target.read_text())["run"]["backend"] == backend


def test_case_beyond_memory_is_a_skip(run, case_file):
    result = run(case_file(gated_add_case("vast", 2**36), gated_add_case()))
    assert result.code == 0
    assert result.cases["gated_add/vast"]["status"] == "skip"
    assert "does not fit in memory" in result.cases["gated_add/vast"]["message"]


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("future_abi", "ABI version 2"),
        ("aborts_on_load", "signal 6"),
        ("misspelt_id", 'did you mean "gated_add"'),
    ],
)
def test_unusable_plugin_stops_the_run(run, variant, cause):
    result = run("--case", "gated_add/empty", variant=variant)
    assert result.code == 2
    assert cause in result.err
