"""The optional parts of the contracts, and the report of a plugin's kernels."""

import json

import pytest

from support.commands import report_tool, statuses

pytestmark = pytest.mark.each_backend

RELEASED_ATTENTION = """
DEVICE = "cpu"
KNOWN = {"num_heads", "kv_num_heads", "scale", "causal", "do_rotary", "rotary_interleaved"}
def group_query_attention(inputs, outputs, attrs):
    raise RuntimeError(f"extra: {sorted(set(attrs) - KNOWN)}")
"""


@pytest.mark.emulator_only
def test_released_contract_gets_no_feature(run, script):
    result = run(
        "--case",
        "group_query_attention/stressed_*/T=float32,stress=ragged",
        "--impl",
        script(RELEASED_ATTENTION),
    )
    skipped = {name.split("/")[1] for name, case in result.cases.items() if case["status"] == "skip"}
    assert skipped == {
        f"stressed_{name}" for name in ("window", "softcap", "bias", "sinks", "zero_sink", "paged")
    }
    assert result.failed_checks and all("extra: []" in check["message"] for check in result.failed_checks)


@pytest.mark.emulator_only
def test_declared_feature_brings_its_attribute_alone(run, script):
    declared = script(RELEASED_ATTENTION + 'FEATURES = ["window"]\n')
    result = run(
        "--case", "group_query_attention/stressed_window/T=float32,stress=ragged", "--impl", declared
    )
    assert "extra: ['local_window_size']" in result.out


@pytest.mark.parametrize(
    ("variant", "case", "tensor"),
    [
        ("padding_stored_in_slot_0", "group_query_attention/padding_tokens/T=float32", "present_key.unused"),
        (
            "padding_takes_slot_0",
            "causal_conv_with_state/padding_slots/T=float32,slots=all",
            "present_state.unused",
        ),
    ],
)
def test_write_to_an_unused_part_of_a_pool_is_placed(run, variant, case, tensor):
    result = run("--case", case, variant=variant)
    (check,) = [check for check in result.failed_checks if check.get("tensor") == tensor]
    assert check["errors"]["worst"]["index"][0] == 0


def kernels_with(part, names):
    return sorted(name for name in names if part in name)


def test_kernels_that_no_case_launched_are_named(run):
    result = run("--case", "gated_add/narrow/T=float32,C=64", variant="plain")
    assert statuses(result) == ["pass"] and "no case launched" in result.out, result.out
    every, unlaunched = result.report["run"]["kernels"], result.report["unlaunched_kernels"]
    assert len(kernels_with("gated_add_kernel<", every)) == 3
    assert kernels_with("gated_add_kernel<", set(every) - set(unlaunched)) == kernels_with(
        "gated_add_kernel<float>", every
    )
    assert kernels_with("moe_kernel", unlaunched)


def test_shards_together_say_what_no_case_launched(run, tmp_path):
    selection = ["--case", "gated_add/narrow/*C=64"]
    whole = run(*selection, variant="plain").report["unlaunched_kernels"]
    assert whole and not kernels_with("gated_add_kernel<", whole)
    shards = [tmp_path / f"{index}.json" for index in range(2)]
    for index, path in enumerate(shards):
        run(*selection, "--shard", f"{index}/2", "--json", path, variant="plain")
        assert json.loads(path.read_text())["unlaunched_kernels"] == []
    assert report_tool("merge", *shards, "-o", tmp_path / "all.json").returncode == 0
    assert json.loads((tmp_path / "all.json").read_text())["unlaunched_kernels"] == whole
