"""Python files as implementations."""

import pytest

from support.commands import python_with
from support.paths import ROOT
from support.samples import NUMPY_GATED_ADD, gated_add_case

pytestmark = pytest.mark.each_backend

EXAMPLES = ROOT / "examples"


@pytest.mark.sampled(2)
@pytest.mark.parametrize("shard", ["3/8", "0/1"])
def test_pytorch_raises_no_alarm(run, shard):
    skipped = ["--skip-tag", "rejection", "--skip-tag", "huge", "--shard", shard]
    result = run(
        "--impl",
        EXAMPLES / "pytorch_operators.py",
        "--backend",
        "auto",
        *skipped,
        python=python_with("torch"),
    )
    assert result.code == 0, result.out + result.err
    passed = [case for case in result.report["cases"] if case["status"] == "pass"]
    assert {case["op"] for case in passed} >= {
        "linear_attention_gate",
        "gated_rms_norm",
        "gated_add",
        "rotary_embedding",
    }
    assert any("non-finite" in case.get("tags", []) for case in passed)


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("body", "checks", "says"),
    [
        ("pass", set(), ""),
        ("out[:, 2] += 1", {"values"}, "4 of 32 elements"),
        ("x[0, 0] = 7", {"inputs_unchanged"}, "in X, at byte"),
        (
            "ctypes.c_char.from_address(inputs['Y'].address + y.nbytes).value",
            {"guard_pages"},
            "past the end of Y",
        ),
        (
            "ctypes.memset(outputs['output'].address - 1, 0, 1)",
            {"canaries", "guard_pages"},
            "before the start of output",
        ),
        ("ctypes.string_at(8)", {"crash"}, "signal 11"),
        ("os._exit(0)", {"crash"}, "exited with code 0"),
        ("raise SystemExit(0)", {"launch"}, "SystemExit"),
        ("{}['absent']", {"launch"}, 'my impl.py", line 10, in gated_add'),
        ("raise ValueError('too odd')", {"acceptance", "refusal_writes_nothing"}, "too odd"),
        ("raise NotImplementedError", {"support", "refusal_writes_nothing"}, "it also fails support"),
    ],
)
def test_cpu_file_gets_every_check(run, script, case_file, body, checks, says):
    result = run(case_file(gated_add_case()), "--impl", script(NUMPY_GATED_ADD, body))
    assert (result.code, result.failed_names) == (1 if checks else 0, checks), result.out + result.err
    assert says in result.out
    assert result.report["run"]["backend"] == "cpu"


@pytest.mark.emulator_only
def test_constants_reach_the_harness(run, script, case_file):
    constants = 'ALIGNMENT = 64\nPROMISES = {"gated_add": ["in_place"]}\n'
    constants += 'WORKSPACE = lambda i, o, a: i["X"].shape[1]\n'
    body = 'assert inputs["X"].address % 64 == 0 and np.asarray(outputs["workspace"]).shape == (8,)'
    result = run(case_file(gated_add_case()), "--impl", script(constants + NUMPY_GATED_ADD, body))
    assert result.code == 0, result.out
    assert {check["name"]: check["status"] for check in result.report["cases"][0]["checks"]}[
        "in_place"
    ] == "pass"


@pytest.mark.emulator_only
def test_only_the_first_call_may_compile(run, script, case_file):
    body = "calls.append(1)\nif len(calls) == SLOW: time.sleep(2)"
    for slow, checks in ((1, set()), (2, {"timeout"})):
        path = script(f"calls = []\nSLOW = {slow}\n{NUMPY_GATED_ADD}", body)
        assert run(case_file(gated_add_case()), "--impl", path, "--timeout", "1").failed_names == checks


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def gated_add(:\n", "SyntaxError"),
        ("import no_such_package\n", "No module named 'no_such_package'"),
        ("import sys\nsys.exit(0)\n", "SystemExit"),
        (NUMPY_GATED_ADD.replace('"cpu"', '"tpu"'), "DEVICE must be"),
        (NUMPY_GATED_ADD.replace("def gated_add", "def gated_ad"), "defines no function"),
        (NUMPY_GATED_ADD + "PROMISES = ['fast']\n", "PROMISES has 'fast'"),
        (NUMPY_GATED_ADD + "ALIGNMENT = 24\n", "not a power of two"),
    ],
)
def test_unusable_file_stops_the_run(run, script, case_file, text, cause):
    result = run(case_file(gated_add_case()), "--impl", script(text))
    assert result.code == 2
    assert cause in result.err and "my impl.py" in result.err


@pytest.mark.emulator_only
@pytest.mark.parametrize("name", ["absent.py", "absent.so"])
def test_missing_file_stops_the_run(run, case_file, name):
    result = run(case_file(gated_add_case()), "--impl", name)
    assert result.code == 2
    assert name in result.err and "no such file" in result.err.lower()


@pytest.mark.emulator_only
@pytest.mark.slow
def test_onnx_runtime_fails_only_as_is_known(run):
    if pytest.importorskip("onnxruntime").__version__ != "1.30.0":
        pytest.skip("the known failures are those of onnxruntime 1.30.0")
    result = run("--impl", "onnxruntime", "--known-failures", EXAMPLES / "onnxruntime_known_failures.json")
    assert result.code == 0, result.out
    assert "stale" not in result.out
    assert result.report["run"]["versions"]["implementation"] == "onnxruntime 1.30.0, CPUExecutionProvider"
    checks = [check for check in result.checks if check["status"] == "pass"]
    assert {"whole_program", "optimised_chain"} <= {check["name"] for check in checks}
    assert any("Slice became Split" in check.get("fusion", {}).get("condition", "") for check in checks)


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("gated_rms_norm/narrow/T=float32,C=8", "optimised_chain"),
        ("rms_norm/then_gate/T=float32", "whole_program"),
    ],
)
def test_unsound_optimiser_is_caught(run, tmp_path, monkeypatch, case, name):
    pytest.importorskip("onnxruntime")
    # Stands in for a wrong rewrite: with optimisation on, the model is built with another epsilon.
    (tmp_path / "sitecustomize.py").write_text(
        "import json\nloads = json.loads\n"
        "def rewritten(text, **k):\n"
        "    import sys\n"
        "    if sys._getframe(1).f_locals.get('optimise'):\n"
        '        text = text.replace(\'"epsilon":\', \'"epsilon":0.01,"x":\')\n'
        "    nodes = loads(text, **k)\n"
        "    for node in nodes if isinstance(nodes, list) else []: node['attrs'].pop('x', 0)\n"
        "    return nodes\n"
        "json.loads = rewritten\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (check,) = (
        check for check in run("--impl", "onnxruntime", "--case", case).failed_checks if check["name"] == name
    )
    assert "optimisation on" in check["message"]


@pytest.mark.gpu
def test_triton_kernel_without_its_mask_is_caught(run, script):
    source = (EXAMPLES / "triton_kernel.py").read_text()
    arguments = ["--case", "gated_rms_norm/narrow/T=float16,C=48"]
    assert run("--impl", script(source), *arguments, python=python_with("triton")).code == 0
    unmasked = source.replace("tl.load(gate + offsets, mask=inside)", "tl.load(gate + offsets)")
    result = run("--impl", script(unmasked), *arguments, python=python_with("triton"))
    assert result.failed_names == {"guard_pages"}, result.out
    assert (result.failed_checks[0]["tensor"], result.failed_checks[0]["memory"]["side"]) == ("gate", "end")
    assert [c["status"] for c in result.report["cases"][0]["checks"] if c["name"] == "values"] == ["pass"]


@pytest.mark.gpu
def test_cupy_writes_on_the_harness_stream(run, script, case_file):
    source = (
        NUMPY_GATED_ADD.replace("numpy", "cupy").replace('"cpu"', '"cuda"').replace("asarray", "from_dlpack")
    )
    result = run(case_file(gated_add_case()), "--impl", script(source), python=python_with("cupy"))
    assert result.code == 0, result.out + result.err


@pytest.mark.gpu
def test_library_on_a_stream_of_its_own_is_ordered_by_dlpack(run, script, case_file):
    source = """
import torch
DEVICE = "cuda"
own = torch.cuda.Stream()
def gated_add(inputs, outputs, attrs):
    with torch.cuda.stream(own):
        x, y, gate = (torch.from_dlpack(inputs[name]) for name in ("X", "Y", "gate"))
        torch.cuda._sleep(200_000)
        torch.from_dlpack(outputs["output"]).copy_(x + y * gate)
"""
    result = run(case_file(gated_add_case()), "--impl", script(source), python=python_with("torch"))
    assert result.code == 0, result.out + result.err
