"""Wrong fusions are caught, whether the fault is in the fused kernel or in the rewrite."""

import json

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.each_backend

GQA = "group_query_attention"


@pytest.mark.parametrize(
    ("variant", "case", "tensors"),
    [
        ("interleaved_dropped", "rotary/T=float16,phase=decode,interleaved=1", {"output", "present_key"}),
        ("keys_caches_ignored", "fuse_plain", {"output", "present_key"}),
        ("ids_as_base", "rotary_ids/T=bfloat16,phase=decode", {"output", "present_key"}),
        ("ids_dropped", "fuse_shifted_forwarded/T=float32", {"present_key"}),
    ],
)
def test_faulty_fused_kernel_is_caught(run, variant, case, tensors):
    result = run("--case", f"{GQA}/{case}", variant=variant)
    assert result.code == 1, result.out + result.err
    assert {check["tensor"] for check in result.failed_checks if check["name"] == "values"} >= tensors
    if case.startswith("fuse"):
        assert {check["node"] for check in result.failed_checks} == {"compare/fused"}


@pytest.fixture
def claim(tmp_path):
    def write(name, outcome):
        suite = json.loads((ROOT / "cases" / GQA / "fusion.json").read_text())
        suite["cases"] = [case for case in suite["cases"] if case["name"] == name]
        suite["cases"][0]["let"]["outcome"] = outcome
        path = tmp_path / "claim.json"
        path.write_text(json.dumps(suite))
        return path

    return write


@pytest.mark.parametrize("name", ["fuse_interleaved_dropped", "fuse_other_caches_on_k", "fuse_irregular_ids"])
def test_wrong_rewrite_cannot_claim_to_preserve(run, claim, name):
    result = run(claim(name, "preserves"))
    assert result.report["summary"]["pass"] == 0
    for check in result.failed_checks:
        assert (check["name"], check["fusion"]["observed"]) == ("compare", "differs")
        assert check["identity"]["difference"]["tensor"] == "output"
    assert "preserves  differs" in result.out


def test_sound_rewrite_cannot_claim_to_differ(run, claim):
    result = run(claim("fuse_plain", "differs"))
    assert result.report["summary"]["pass"] == 0
    assert result.failed_names == {"compare"}


def test_accepted_rewrite_cannot_claim_to_be_rejected(run, claim):
    result = run(claim("fuse_plain", "rejected"))
    assert result.code == 2
    assert "accepts this call" in result.err


def test_other_bits_within_the_bounds_are_no_difference(run, case_file):
    def tensor(low, high, *shape):
        return {"dtype": "float32", "shape": shape, "fill": {"uniform": [low, high]}}

    norm = {"op": "rms_norm", "inputs": {"X": "X", "scale": "scale"}}
    tripled = {"op": "mul", "inputs": {"A": "X", "B": "three"}}
    after = [tripled, {**norm, "inputs": {"X": "C", "scale": "scale"}, "attrs": {"epsilon": 0}}]
    inputs = {"X": tensor(1, 2, 8, 64), "scale": tensor(1, 2, 64), "three": tensor(3, 3)}
    before = [{**norm, "attrs": {"epsilon": 0}}]
    case = {
        "name": "scaled",
        "inputs": inputs,
        "nodes": before,
        "compare": {"nodes": after, "outcome": "differs"},
    }
    (check,) = run(case_file(case, op="rms_norm")).failed_checks
    assert check["fusion"]["observed"] == "preserves"
    assert "none beyond both bounds" in check["message"]


@pytest.mark.parametrize(
    ("variant", "grade"),
    [("plain", "strict"), ("online_softmax", "strict"), ("weights_in_storage_type", "standard")],
)
@pytest.mark.sampled(3)
def test_sound_attention_raises_no_alarm(run, variant, grade):
    skipped = ["--skip-tag", "rejection", "--skip-tag", "huge", "--exclude", "*/fuse_*"]
    result = run("--case", GQA, *skipped, "--precision", grade, variant=variant)
    assert result.code == 0, result.out
