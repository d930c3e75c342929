"""JUnit, the schema, diffs and shards."""

import json
import subprocess
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

from support.commands import attempt, report_tool
from support.paths import ROOT, RUN
from support.samples import HOSTILE, gated_add_case


@pytest.fixture
def saved(run, tmp_path):
    def invoke(name, *arguments, **options):
        path = tmp_path / f"{name}.json"
        run(*arguments, "--json", path, **options)
        return path

    return invoke


@pytest.fixture
def widths(case_file):
    return case_file(gated_add_case("even", 8), gated_add_case(HOSTILE, 7, description=HOSTILE))


def closed(schema):
    """So that a field which the schema forgets is an error."""
    if isinstance(schema, dict):
        return {key: closed(value) for key, value in schema.items()} | (
            {"additionalProperties": False} if "required" in schema and "properties" in schema else {}
        )
    return schema


def test_reports_follow_their_schema(run):
    schema = closed(json.loads((ROOT / "reports/report.schema.json").read_text()))
    jsonschema.validate(json.loads((ROOT / "tests/stored/report_format_1.json").read_text()), schema)
    cases = [
        "--case",
        "*/fuse_stray*",
        "--case",
        "gated_add/narrow/T=float32,C=7",
        "--case",
        "gated_rms_norm/model/T=float32",
    ]
    for variant in (None, "epsilon_outside_root", "writes_past_end"):
        jsonschema.validate(run(*cases, "--shard", "0/1", variant=variant).report, schema)


def test_junit_keeps_text_as_text(run, widths, tmp_path):
    run(widths, "--junit", tmp_path / "r.xml", variant="refuses_odd_widths")
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("2", "1")
    (case,) = root.findall(".//testcase[failure]")
    assert case.get("name").startswith("gated_add/" + HOSTILE[:60])
    assert "C must be even" in case[0].get("message") and "reproduce: " in case[0].text


def test_junit_of_a_run_that_checked_nothing_is_not_green(run, tmp_path):
    assert (
        run("--tag", "rejection", "--case", "add", "--shard", "999/1000", "--junit", tmp_path / "r.xml").code
        == 2
    )
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"


def test_diff_finds_failures_and_fixes(saved, widths):
    good, bad = saved("good", widths, variant="plain"), saved("bad", widths, variant="refuses_odd_widths")
    broke, mended, same = (report_tool("diff", *pair) for pair in ((good, bad), (bad, good), (bad, bad)))
    assert (broke.returncode, mended.returncode, same.returncode) == (1, 0, 0)
    assert "New failures (1)" in broke.stdout and "Fixes (1)" in mended.stdout and "\x1b" not in broke.stdout


def test_markdown_keeps_text_as_text(saved, widths):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("gfm-like", {"linkify": False})
    reports = saved("good", widths, variant="plain"), saved("bad", widths, variant="refuses_odd_widths")
    page = markdown.render(report_tool("diff", *reports, "--format", "markdown").stdout)
    assert "&lt;img src=x" in page and not any(tag in page for tag in ("<img", "<em>", "<a "))


def test_diff_finds_other_bits_and_grades(saved):
    cases = ["--case", "linear_attention_gate/tails/T=float32,range=-20x-4"]
    plain, loose = (
        saved("plain", *cases, variant="plain"),
        saved("loose", *cases, variant="contract_formulas"),
    )
    done = report_tool("diff", plain, loose, "--identical")
    assert done.returncode == 1 and "strict to standard" in done.stdout
    other, identical = done.stdout.split("Bit-identical outputs")
    assert ": decay" in other and ": beta" in identical
    assert "seeds differ" in report_tool("diff", plain, saved("seeded", *cases, "--seed", "1")).stdout


def test_failure_map_and_worst_elements(run, case_file):
    case = gated_add_case(width=128)
    for name in "XY":
        case["inputs"][name]["patches"] = [{"at": [2, column], "value": -0.0} for column in range(64, 72)]
    case["inputs"]["gate"]["fill"] = {"constant": 1}
    errors = run(case_file(case), "--precision", "strict", variant="loses_negative_zero").failed_checks[0][
        "errors"
    ]
    assert {i: n for i, n in enumerate(errors["map"]["counts"]) if n} == {
        2 * 64 + 32 + i: 2 for i in range(4)
    }
    assert [element["index"] for element in (errors["worst"], *errors["next_worst"])] == [
        [2, 64 + i] for i in range(5)
    ]


def without_timings(report):
    for record in (report["run"], *report["cases"]):
        record.pop("seconds")
    report["run"].pop("started")
    return report


SELECTION = ["--case", "linear_attention/window", "--case", "linear_attention/head_sizes", "--case", "add"]


def test_four_merged_shards_equal_one_run(saved):
    shards = [
        saved(f"shard{i}", *SELECTION, "--shard", f"{i}/4", variant="first_slot_read") for i in range(4)
    ]
    whole = json.loads(saved("whole", *SELECTION, variant="first_slot_read").read_text())
    merged = report_tool("merge", *reversed(shards))
    assert merged.returncode == 1
    assert without_timings(json.loads(merged.stdout)) == without_timings(whole)


def test_merge_refuses_what_is_not_one_run(saved):
    first, second = (saved(f"s{i}", "--case", "add", "--shard", f"{i}/2") for i in range(2))
    for reports, cause in [
        ([first], "missing: 1"),
        ([first, second, second], "given twice"),
        ([first, saved("seed", "--case", "add", "--shard", "1/2", "--seed", "1")], "the seed differs"),
        ([first, saved("other", "--case", "mul", "--shard", "1/2")], "selection of cases differs"),
        ([first, saved("whole", "--case", "add")], "not a shard"),
    ]:
        done = report_tool("merge", *reports)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def listed(shard, **environment):
    command = [RUN, ROOT / "cases/add", "--list", *(["--shard", shard] if shard else [])]
    return attempt(*command, env=environment)


def test_shard_comes_from_a_scheduler_only_when_asked():
    slurm = {
        f"SLURM_ARRAY_TASK_{key}": value
        for key, value in {"ID": "30", "MIN": "10", "MAX": "40", "STEP": "10", "COUNT": "4"}.items()
    }
    third = listed("2/4").stdout
    assert (
        third and listed("auto", **slurm).stdout == listed("auto/4", JOB_COMPLETION_INDEX="2").stdout == third
    )
    assert listed(None, **slurm).stdout == listed("0/1").stdout
    assert {
        listed(shard, JOB_COMPLETION_INDEX="2").returncode
        for shard in ("auto", "4/4", "1", "-1/2", "a/b", "0/0")
    } == {2}


def test_diff_of_runs_with_nothing_in_common_is_no_pass(saved):
    add = saved("add", "--case", "add/empty")
    done = report_tool("diff", add, saved("mul", "--case", "mul/empty"))
    assert done.returncode != 0 and "no regression" not in done.stdout.lower()
    done = report_tool("diff", add, saved("none", "--case", "add/empty", "--shard", "999/1000"))
    assert done.returncode != 0 and "no regression" not in done.stdout.lower()


def test_diff_lists_a_pass_that_became_an_excused_crash(saved, case_file, tmp_path):
    cases = case_file(gated_add_case("aborts", 3))
    known = tmp_path / "known.json"
    known.write_text(json.dumps({"format": 1, "failures": [{"case": "*", "reason": "r"}]}))
    excused = saved("excused", cases, "--known-failures", known, variant="crashes_by_width")
    assert "gated_add/aborts" in report_tool("diff", saved("good", cases), excused).stdout


@pytest.mark.parametrize(
    "mistake", [["--case", "no_such"], ["--impl", "absent.so"], ["--precision", "loose"]]
)
def test_run_that_cannot_be_done_leaves_no_older_report(saved, mistake):
    arguments = ["--case", "add/empty", "--shard", "0/1"]
    assert report_tool("merge", saved("shard", *arguments)).returncode == 0
    assert report_tool("merge", saved("shard", *arguments, *mistake)).returncode == 2


def test_output_to_a_full_disk_exits_2(saved):
    report = saved("shard", "--case", "add/empty", "--shard", "0/1")
    tool = RUN.with_name("conformance-report")
    for command in (
        [RUN, "--list"],
        [RUN, "--case", "add/empty"],
        [tool, "merge", report],
        [tool, "diff", report, report],
    ):
        with open("/dev/full", "w") as full:
            assert subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False).returncode == 2


def test_report_never_replaces_a_tensor_file(run, case_file, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
    case = gated_add_case()
    case["inputs"]["X"] = {"file": "x.npy"}
    result = run(case_file(case), "--json", tmp_path / "x.npy")
    assert result.code == 2 and "would overwrite" in result.err
    assert np.load(tmp_path / "x.npy").sum() == 32
