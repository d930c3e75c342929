"""The backend ptx, with plugins in plain CUDA and with Triton."""

import json
import re

import jsonschema
import pytest

from support.building import nvcc
from support.commands import python_with, report_tool, statuses
from support.paths import ROOT
from support.samples import CUDA_GATED_ADD, gated_add_case

AS_PLUGIN = ["-std=c++20", "-shared", "-Xcompiler=-fPIC", f"-I{ROOT}/include"]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("plugin"), CUDA_GATED_ADD, *AS_PLUGIN)


def messages(result, name):
    return " ".join(check["message"] for check in result.failed_checks if check["name"] == name)


def test_a_sound_kernel_passes_and_its_unreached_lines_are_reported(run, case_file, plugin, tmp_path):
    result = run(case_file(gated_add_case()), "--backend", "ptx", "--impl", plugin)
    assert result.code == 0, result.out + result.err
    passed = {check["name"] for check in result.report["cases"][0]["checks"] if check["status"] == "pass"}
    assert {"race", "unwritten", "guard_pages", "graph_replay", "stream_order", "schedule"} <= passed
    (lines,) = result.report["run"]["lines"]
    assert {3, 5, 11} <= set(lines["reached"])
    assert 7 in lines["unreached"]
    assert re.search(r"no case reached .*\n.*source.cu: 7", result.out)
    jsonschema.validate(result.report, json.loads((ROOT / "reports/report.schema.json").read_text()))
    assert report_tool("html", tmp_path / "out" / "report.json").returncode == 0


@pytest.mark.parametrize(
    ("width", "check", "message"),
    [
        (1000, "interpreter", r"pmevent.*source.cu:7"),
        (9, "timeout", r"a loop is still being run.*source.cu:8"),
        (10, "guard_pages", r"past the end of X.*thread \(39, 0, 0\).*source.cu:9"),
        (11, "race", r"byte \d+ of output(?=.*source.cu:10)(?=.*source.cu:11)"),
    ],
)
def test_a_finding_names_its_line_and_the_next_case_runs(run, case_file, plugin, width, check, message):
    cases = case_file(gated_add_case("bad", width), gated_add_case())
    result = run(cases, "--backend", "ptx", "--impl", plugin, "--timeout", "2")
    assert statuses(result) == ["fail", "pass"]
    assert re.search(message, messages(result, check)), result.out


@pytest.mark.parametrize(
    ("flags", "options", "advice"),
    [(["-Xlinker=-s"], {"runtime": "static"}, "-cudart shared"), ([], {"code": "sm"}, "holds no PTX")],
)
def test_a_plugin_that_cannot_be_interpreted_is_refused(run, tmp_path, flags, options, advice):
    result = run("--backend", "ptx", "--impl", nvcc(tmp_path, CUDA_GATED_ADD, *AS_PLUGIN, *flags, **options))
    assert result.code == 2
    assert advice in result.err


def test_a_plugin_with_the_static_runtime_runs(run, case_file, tmp_path):
    plugin = nvcc(tmp_path, CUDA_GATED_ADD, *AS_PLUGIN, runtime="static")
    assert run(case_file(gated_add_case()), "--backend", "ptx", "--impl", plugin).code == 0


def test_triton_runs_unchanged_and_fails_with_its_line_once_a_mask_is_gone(run, script):
    python, example = python_with("triton"), ROOT / "examples/triton_kernel.py"
    arguments = ["--backend", "ptx", "--case", "gated_rms_norm/narrow/T=float32,*", "--impl"]
    sound = run(*arguments, example, python=python)
    assert sound.code == 0, sound.out + sound.err
    lines = example.read_text().splitlines()
    number = next(i for i, line in enumerate(lines) if "tl.load(gate" in line)
    lines[number] = lines[number].replace(", mask=inside", "")
    wrong = run(*arguments, script("\n".join(lines)), python=python)
    assert re.search(rf"past the end of gate.*my impl.py:{number + 1}\b", messages(wrong, "guard_pages"))
    assert wrong.out.count("Traceback") == wrong.out.count("reproduce:") > 0, wrong.out


IN_PLACE = """import torch, triton, triton.language as tl
DEVICE, ALIGNMENT = "cuda", 16

@triton.jit
def halve(x, n, SHIFT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i + SHIFT, mask=i < n) / 2, mask=i < n)

def mul(inputs, outputs, attrs):
    a, b = (torch.from_dlpack(inputs[name]) for name in "AB")
    doubled = torch.cat([a[:{shift}], 2 * a]).clone()
    halve[(1,)](doubled, len(a), {shift}, triton.next_power_of_2(len(a)))
    return doubled[: len(a)] * b
"""


@pytest.mark.parametrize(("size", "shift", "code"), [(4, 0, 0), (64, 0, 0), (128, 1, 1)])
@pytest.mark.sampled(2)
def test_an_update_in_place_by_triton_is_a_race_only_if_threads_exchange_elements(
    run, script, case_file, size, shift, code
):
    tensor = {"dtype": "float32", "shape": [size], "fill": {"uniform": [1, 2]}}
    cases = case_file({"name": "n", "inputs": {"A": tensor, "B": tensor}}, op="mul")
    impl = script(IN_PLACE.format(shift=shift))
    done = run(cases, "--backend", "ptx", "--impl", impl, python=python_with("triton"))
    assert done.code == code, done.out + done.err
    assert ("schedule" in done.out) == (code == 1)


def test_a_finding_in_inlined_assembly_names_the_line_that_holds_it(run, script, case_file):
    """Triton 3.9 writes such a .loc into the assembly of its own loads."""
    assembly = ".loc 1 99 1\nld.global.b32 $0, [$1];"
    load = f"tl.inline_asm_elementwise({assembly!r}, '=r,l', [x + i + n], tl.float32, False, 1)"
    text = IN_PLACE.format(shift=0).replace("tl.load(x + i + SHIFT, mask=i < n)", load)
    line = next(i for i, own in enumerate(text.splitlines(), 1) if load in own)
    tensor = {"dtype": "float32", "shape": [128], "fill": {"uniform": [1, 2]}}
    cases = case_file({"name": "n", "inputs": {"A": tensor, "B": tensor}}, op="mul")
    done = run(cases, "--backend", "ptx", "--impl", script(text), python=python_with("triton"))
    assert f"my impl.py:{line}," in messages(done, "guard_pages"), done.out + done.err


def test_a_triton_that_is_too_old_is_named(run, tmp_path, monkeypatch):
    python = python_with("triton")
    (tmp_path / "triton.py").write_text('__version__ = "3.2.0"')
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run("--backend", "ptx", "--impl", ROOT / "examples/triton_kernel.py", python=python)
    assert done.code == 2 and re.search(r"needs Triton 3\.4 or later.* has 3\.2\.0", done.err), done.err
