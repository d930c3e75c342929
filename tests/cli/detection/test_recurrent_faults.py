"""Faults of the recurrent operators are caught, and sound kernels that compute differently are not."""

import pytest

pytestmark = pytest.mark.each_backend

ATTENTION = "linear_attention"
CONVOLUTION = "causal_conv_with_state"


@pytest.mark.parametrize(
    ("variant", "case", "tensor"),
    [
        *[
            (variant, f"{op}/{case}", tensor)
            for op in (ATTENTION, CONVOLUTION)
            for variant, case, tensor in [
                ("leading_slots_not_written", "window/*W4_L1", "present_state"),
                ("first_slot_read", "window_of_plausible_states", "output"),
            ]
        ],
        ("state_rounded_between_tokens", f"{ATTENTION}/long_sequence/T=*float16*", "output"),
        ("round_robin_heads", f"{ATTENTION}/head_grouping/*2q_2k_4v*", "output"),
        ("decay_after_update", f"{ATTENTION}/rules/*rule=gated*", "present_state"),
    ],
)
def test_fault_fails_every_case_made_for_it(run, variant, case, tensor):
    result = run("--case", case, variant=variant)
    assert result.report["summary"]["pass"] == 0, result.out
    for item in result.report["cases"]:
        assert tensor in {check.get("tensor") for check in item["checks"] if check["status"] == "fail"}


@pytest.mark.parametrize(
    ("op", "variant"),
    [
        (ATTENTION, "plain"),
        (ATTENTION, "reversed_sums"),
        (ATTENTION, "float64"),
        (CONVOLUTION, "bias_added_last"),
    ],
)
@pytest.mark.sampled(3)
def test_sound_kernel_raises_no_alarm(run, op, variant):
    skipped = [
        "--skip-tag",
        "rejection",
        "--skip-tag",
        "huge",
        "--skip-tag",
        "model",
        "--exclude",
        "*/many_*",
    ]
    result = run("--case", op, *skipped, "--precision", "strict", variant=variant)
    assert result.code == 0, result.out


@pytest.mark.parametrize(
    ("variant", "node"), [("taps_reversed", "convolution"), ("decay_after_update", "attention")]
)
def test_layer_names_the_first_wrong_node(run, variant, node):
    result = run("--case", f"{ATTENTION}/small_layer/T=float16,accepted=2", variant=variant)
    assert {(check["node"], check["step"]) for check in result.failed_checks} == {(node, 0)}, result.out
