"""Faults that show only beside other work: a predecessor, a successor, or a later call."""

import pytest

from support.commands import statuses

pytestmark = pytest.mark.each_backend

ADD = "gated_add/narrow/T=float32,C=64"
NORM = "rms_norm/stressed_last_axis/T=float32,stress=ragged"
CONV = "causal_conv_with_state/stressed_silu/T=float32,stress=ragged"
RULE = "linear_attention/stressed_gated/T=float32,stress=ragged"


def status_of(result, name):
    (case,) = result.report["cases"]
    return {check["status"] for check in case["checks"] if check["name"] == name}


@pytest.mark.parametrize(
    ("fault", "control", "case", "check"),
    [
        ("reads_before_its_wait", "starts_early", ADD, "early_start"),
        pytest.param(
            "second_kernel_reads_before_its_wait",
            "plain",
            NORM,
            "early_start",
            marks=pytest.mark.emulator_only,
        ),
        ("side_stream_not_joined", "side_stream_joined", ADD, "side_stream"),
        ("side_stream_not_joined", "side_stream_joined", CONV, "side_stream"),
        ("cached_workspace_freed", "cached_workspace_kept", NORM, "graph_lifetime"),
        ("cached_workspace_freed", "cached_workspace_kept", RULE, "graph_lifetime"),
    ],
)
def test_fault_fails_where_its_control_passes(run, fault, control, case, check):
    faulty = run("--case", case, variant=fault)
    assert check in faulty.failed_names and "values" not in faulty.failed_names, faulty.out + faulty.err
    sound = run("--case", case, variant=control)
    assert statuses(sound) == ["pass"] and status_of(sound, check) == {"pass"}, sound.out + sound.err


def test_graph_lifetime_is_not_passed_without_a_larger_call(run):
    result = run("--case", "linear_attention/stressed_packed/T=float32,stress=ragged")
    assert status_of(result, "graph_lifetime") == {"skip"}
