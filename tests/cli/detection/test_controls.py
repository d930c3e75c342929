"""Kernels that compute differently, but soundly, raise no alarm."""

import pytest

from support.paths import BUILD

pytestmark = pytest.mark.each_backend

NORM = "gated_rms_norm"
GATE = "linear_attention_gate"


# strength.py holds the catalogue's controls to their grades, but does not show that they miss a tighter one.
@pytest.mark.parametrize(
    ("variant", "cases", "grade"),
    [
        ("contract_formulas", f"{GATE}/tails", "standard"),
        ("contract_formulas", f"{NORM}/model", "standard"),
        ("rounds_twice", NORM, "storage"),
    ],
)
@pytest.mark.sampled(2)
def test_control_meets_its_grade_and_no_tighter(run, variant, cases, grade):
    # The controls check no shapes, and their one block per row is slow to emulate. Beyond 10,000 rows the
    # norm has one thread for each, and so truly sums in another order than for a row alone.
    left_out = [f"--skip-tag={tag}" for tag in ("rejection", "huge", "fills_gpu")]
    left_out += ["--exclude=*/many_*", "--exclude=*/narrow/*"]
    result = run("--case", cases, *left_out, "--precision", grade, variant=variant)
    assert result.code == 0, result.out
    assert grade in {case["precision"] for case in result.report["cases"]}


def test_failure_says_which_grade_would_pass(run):
    result = run(
        "--case", f"{GATE}/tails/T=float32,range=-20x-4", "--precision", "strict", variant="contract_formulas"
    )
    assert result.code == 1
    assert "its values meet the standard grade" in result.out


def test_unpromised_identity_is_reported_and_not_failed(run):
    result = run("--case", f"{NORM}/model/T=float32", variant="promises_nothing")
    assert result.code == 0, result.out
    checks = result.checks
    assert any(check["name"] == "row_alone" and check["identity"]["differing"] > 0 for check in checks)
    assert {check["status"] for check in checks if check["name"] in ("graph_replay", "in_place")} == {"skip"}


def test_declared_alignment_is_honoured(run):
    result = run("--case", "gated_add/narrow/T=float32,C=64", variant="declares_alignment")
    assert result.code == 0, result.out


def test_builtin_norm_equals_its_float32_chain_but_not_the_exported_one(run):
    (case,) = run("--case", f"{NORM}/model/T=float16,model=35b,tokens=34").report["cases"]
    identity = {check["name"]: check.get("identity") for check in case["checks"]}
    assert identity["float32_chain"]["differing"] == 0
    exported = identity["exported_chain"]
    assert 0.24 < exported["differing"] / exported["elements"] < 0.28
    assert (exported["launches"], exported["other_launches"]) == (1, 7)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_gpu_fills_and_counts_differences_as_the_host_does(run, case_file, dtype):
    def tensor(columns, fill):
        return {"dtype": dtype, "shape": [601, columns], "fill": fill}

    inputs = {
        "X": tensor(1001, {"uniform": [-3.3, 7.1]}),
        "Y": tensor(1001, {"normal": [0.1, 1.7]}),
        "gate": tensor(1, {"uniform": [-1, 1]}),
    }
    tiny = inputs | {
        "X": tensor(1001, {"normal": [0, 1e-5]}),
        "Y": tensor(1001, {"uniform": [-1e-38, 1e-38]}),
    }
    cases = case_file({"name": "usual", "inputs": inputs}, {"name": "tiny", "inputs": tiny})

    def seen_on(backend):
        plugin = BUILD / "tests" / f"variants_{backend}.so"
        checks = run(cases, "--backend", backend, variant="fused_multiply_add", plugin=plugin).checks
        return [check for check in checks if check["name"] in ("values", "float32_chain")]

    on_gpu = seen_on("cuda")
    assert on_gpu[1]["identity"]["differing"] > 0
    assert on_gpu == seen_on("emulator")
