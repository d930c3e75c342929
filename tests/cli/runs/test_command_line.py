import json
import shutil

import pytest

from support.commands import attempt, environment_with, shell, statuses
from support.paths import BUILD, ROOT, RUN
from support.samples import gated_add_case


def listed(*arguments):
    return shell(RUN, "--list", *arguments).splitlines()


def test_filters():
    exact = "gated_add/narrow/T=float16,C=1"
    assert listed("--case", exact) == [exact]
    assert len(listed("--case", "gated_add/narrow/T=float16")) == 25
    assert listed("--case", "gated_add/narrow/*16,C=[12]", "--exclude", "*bfloat*") == [
        exact,
        exact[:-1] + "2",
    ]
    assert listed("--case", "gated_ad") == listed("--case", "gated_add")
    tagged = set(listed("--tag", "empty", "--tag", "huge"))
    assert tagged == set(listed()) - set(listed("--skip-tag", "empty", "--skip-tag", "huge"))
    assert len(listed()) >= 600


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--case", "add", "--case", "gated_rms_nrom"], 'did you mean "gated_rms_norm"'),
        (["--tag", "rejections"], 'did you mean "rejection"'),
        (["--case", "add", "--exclude", "add"], "no case selected"),
        (["--backend", "metal"], "metal"),
        (["--precision", "loose"], "loose"),
        (["--seed", "-1"], "--seed"),
        (["--frobnicate"], "--frobnicate"),
        (["no/such.json"], "no/such.json: cannot read it"),
        (["--impl", "no/such.so"], "no/such.so"),
        (["--sanitize", "--case", "add"], "needs the cuda backend"),
    ],
)
def test_usage_errors_exit_2(run, arguments, cause):
    result = run(*arguments)
    assert result.code == 2
    assert cause in result.err


def test_everything_skipped_exits_2(run, tmp_path):
    (tmp_path / "only.py").write_text("DEVICE = 'cpu'\ndef sigmoid(inputs, outputs, attrs): pass")
    result = run("--case", "softplus", "--impl", tmp_path / "only.py")
    assert result.code == 2
    assert "the implementation lacks softplus" in result.out
    result = run("--case", "gated_add/past_2_32_elements")
    assert result.code == 2 and "huge cases run only with" in result.out


def test_emulated_pass_says_so(run):
    result = run("--case", "add/sizes")
    assert "PASS on the EMULATOR" in result.out
    assert result.report["run"]["backend"] == "emulator"


def test_failure_shows_the_element_and_reproduces(run, case_file):
    name = 'it\'s $HOME; `x` "<b>" [a]* é\n\x1b'
    path = case_file(gated_add_case(name, 64), gated_add_case(name + "2", 64), name="my cases é.json")
    first = run(path, "--seed", "7", variant="fused_multiply_add")
    case = first.report["cases"][0]
    worst = next(check for check in case["checks"] if check["name"] == "values")["errors"]["worst"]
    assert [shown["tensor"] for shown in worst["inputs"]] == ["X", "Y", "gate"]
    assert worst["low"] == worst["high"] != worst["actual"]
    shown = f"{worst['actual']}  ({worst['actual_bits']}), {worst['ulps']} ULP away"
    assert shown in first.out

    again = attempt("bash", "-c", case["reproduce"], env=environment_with("fused_multiply_add"))
    assert again.returncode == 1
    assert shown in again.stdout
    assert "0 passed, 1 failed" in again.stdout


def test_wrong_expected_value_fails_the_reference(run, case_file):
    case = gated_add_case(expected={"output": {"fill": {"constant": 1}}})
    assert run(case_file(case)).failed_names == {"expected"}


def test_weak_case_is_named(run, case_file):
    zeros = {"dtype": "float16", "shape": [9], "fill": {"constant": -1000}}
    cases = [
        {"name": "blind", "inputs": {"X": zeros}},
        {"name": "meant", "inputs": {"X": zeros}, "weak": "the tail"},
    ]
    path = case_file(*cases, op="sigmoid")
    assert "weak: sigmoid/blind: all-zero outputs would pass" in run(path).out
    assert statuses(run(path, "--fail-on-weak")) == ["fail", "pass"]


def test_program_failure_names_the_first_wrong_node(run, case_file):
    nodes = [
        {"op": "add", "inputs": {"A": "X", "B": "Y"}, "outputs": {"C": "sum"}},
        {"name": "residual", "op": "gated_add", "inputs": {"X": "sum", "Y": "Y", "gate": "gate"}},
        {
            "op": "gated_add",
            "inputs": {"X": "output", "Y": "Y", "gate": "gate"},
            "outputs": {"output": "last"},
        },
    ]
    result = run(case_file(gated_add_case(width=64, nodes=nodes)), variant="fused_multiply_add")
    assert {check["node"] for check in result.failed_checks} == {"residual"}


def test_bundled_cases_follow_the_schema():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "cases/case.schema.json").read_text()))
    files = [*ROOT.glob("cases/*/*.json"), *ROOT.glob("benchmarks/kernels/*.json")]
    assert len(files) > 10
    for file in files:
        validator.validate(json.loads(file.read_text()))
    assert not validator.is_valid({"format": 1, "cases": [gated_add_case(expcet="reject")]})


def test_stored_report_renders_with_markup_as_text(tmp_path):
    page = tmp_path / "page.html"
    shell(BUILD / "conformance-report", "html", ROOT / "tests/stored/report_format_1.json", "-o", page)
    assert "<img src=x" not in page.read_text()
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("chromium is not installed, so the page was not drawn")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
    ]
    drawn = shell(browser, *flags, "--dump-dom", page.as_uri(), timeout=120)
    assert '<h1 class="fail">Fail: 1 pass, 1 fail</h1>' in drawn
    assert "&lt;/script&gt;&lt;img src=x" in drawn
    assert "ULP away</td>" in drawn


def test_stored_case_file_still_passes(run):
    assert run(ROOT / "tests/stored/case_format_1.json").report["summary"]["pass"] == 4


def test_plugin_in_the_manual_builds_and_passes(run, tmp_path):
    page = (ROOT / "docs/reference/plugins.md").read_text()
    (tmp_path / "mine.cu").write_text((ROOT / "examples/cuda_plugin.cu").read_text())
    (tmp_path / "include").symlink_to(ROOT / "include")
    command = next(line for line in page.splitlines() if line.startswith("g++ "))
    shell(*command.split(), cwd=tmp_path)
    result = run("--impl", tmp_path / "mine.so", "--case", "gated_add/model", "--precision", "strict")
    assert result.code == 0, result.out


def test_fail_fast_takes_the_smallest_case_first_and_skips_the_rest(run, case_file):
    cases = case_file(gated_add_case("large", width=512), gated_add_case("small"))
    result = run(cases, "--fail-fast", "--jobs", "1", variant="writes_past_end")
    assert result.code == 1
    assert statuses(result) == ["skip", "fail"]
