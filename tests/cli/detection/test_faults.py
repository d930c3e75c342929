"""Each faulty kernel fails at exactly the checks meant for it, on a case of the bundled suite."""

import pytest

from support.commands import statuses

pytestmark = pytest.mark.each_backend

ADD = "gated_add/narrow/T=float32,C=64"
NORM = "gated_rms_norm/narrow/T=float32,C=128"
GATE = "linear_attention_gate"
SUBNORMALS = "gated_add/magnitudes/T=float32,range=subnormal"
SPECIALS = "gated_add/special_combinations/T=float32,C=225"


def fault(variant, case, *checks, says="", marks=()):
    return pytest.param(variant, case, set(checks), says, id=variant, marks=marks)


FAULTS = [
    fault("changes_input", ADD, "inputs_unchanged", says="in gate, at byte"),
    fault("skips_nan_results", SPECIALS, "outputs_written", says="output is not fully written"),
    fault("writes_then_refuses", "gated_add/y_shape/T=float32", "refusal_writes_nothing", says="in output"),
    fault("checks_nothing", "gated_add/y_shape/T=float32,Y=128x17", "acceptance", says="must be refused"),
    fault("refuses_odd_widths", "gated_add/narrow/T=float32,C=7", "acceptance", says="C must be even"),
    fault("unsupported", ADD, "support", says="not yet"),
    fault("lacks_bfloat16", "gated_add/narrow/T=bfloat16,C=8", "support", says="lacks bfloat16"),
    fault("assumes_alignment", ADD, "alignment", says="with Y aligned to 4 bytes only"),
    fault(
        "vector_path_reads_past_end",
        "gated_add/narrow/T=float32,C=7",
        "guard_pages",
        says="just past the end",
    ),
    fault("product_through_output", ADD, "in_place", says="with output in the buffer of X"),
    fault("default_stream", ADD, "stream_order", "graph_replay"),
    fault("trusts_workspace", ADD, "graph_replay"),
    fault("flushes_subnormals", SUBNORMALS, "float32_chain"),
    fault("launches_empty_grid", "gated_add/empty/T=float32", "launch"),
    fault("rows_on_grid_y", "gated_add/many_rows/T=float16,rows=65536", "launch"),
    fault("too_many_threads", ADD, "launch"),
    fault("too_much_shared_memory", ADD, "launch"),
    fault("fused_multiply_add", "gated_add/two_roundings", "values", "float32_chain"),
    fault("loses_negative_zero", SPECIALS, "float32_chain"),
    fault(
        "wraps_at_2_32",
        "gated_add/past_2_32_elements",
        "values",
        "row_alone",
        "float32_chain",
        "in_place",
        marks=pytest.mark.gpu,
    ),
    fault(
        "remembers_beta", f"{GATE}/b_without_beta/T=float32,b=70x32", "absent_outputs", says="without beta"
    ),
    fault("beta_follows_b", f"{GATE}/b_without_beta/T=float32,b=70x32", "absent_outputs"),
    fault("exp_overflows", f"{GATE}/tails/T=float32,range=80x110", "values"),
    fault("order_changes_by_call", NORM, "repeat"),
    fault("order_changes_by_batch", "gated_rms_norm/model/T=float32", "row_alone"),
    fault("rounds_twice", "gated_rms_norm/model/T=float16", "values"),
    fault("truncates", "gated_rms_norm/model/T=bfloat16", "values"),
    fault("swallows_nan", "gated_rms_norm/special_gate/T=float16,value=nan", "values"),
    fault("sums_in_t", "gated_rms_norm/row_magnitudes_half", "values"),
    fault("epsilon_outside_root", "gated_rms_norm/epsilon_sized_rows/T=bfloat16", "values"),
    fault(
        "no_ring_validation",
        "fold_mid2/invalid_ring/ring=2^57_records,state=in_place",
        "values",
        "canaries",
        "guard_pages",
    ),
    fault("no_ring_validation", "fold_mid2/invalid_ring/ring=null,state=in_place", "crash"),
    fault("no_ring_validation", "fold_tail/invalid_ring/state=in_place,ring=null", "crash"),
    fault(
        "unbounded_rotary_read",
        "fold_mid2/committed_length/R=4,at=over,state=in_place",
        "guard_pages",
        says="cos_cache",
    ),
    fault("state_not_returned", "fold_mid2/muted_with_ring/state=explicit", "values", "outputs_written"),
    fault("state_left_in_inputs", "fold_tail/slots/state=explicit,slot=2", "inputs_unchanged"),
    fault("stale_word_7", "fold_mid2/accept_rows_2/step=S2_a1,state=in_place", "values"),
    fault("one_token_keeps_context", "fold_mid2/accept_rows_4/step=S4_a2,state=in_place", "plain_decoding"),
    fault("publishes_before_payload", "fold_tail/observed", "host_observer", says="word 4 (status)"),
    fault(
        "overruns_shared",
        NORM,
        "shared_memory",
        says="of partials, which has 256",
        marks=pytest.mark.emulator_only,
    ),
    fault(
        "underruns_shared", NORM, "shared_memory", says="byte -4 of partials", marks=pytest.mark.emulator_only
    ),
    fault("missing_barrier", NORM, "schedule", says="descending order", marks=pytest.mark.emulator_only),
    fault(
        "divergent_barrier",
        NORM,
        "barrier",
        says="__syncthreads at gated_rms_norm.cu:",
        marks=pytest.mark.emulator_only,
    ),
    fault("divergent_shuffle", NORM, "barrier", says="warp exchange", marks=pytest.mark.emulator_only),
    fault("misaligned_cast", ADD, "alignment", says="misaligned"),
    fault("exceeds_launch_bounds", ADD, "launch"),
    fault(
        "passes_host_pointer",
        ADD,
        "address_space",
        says="pointer to host memory",
        marks=pytest.mark.emulator_only,
    ),
    fault(
        "host_reads_device_memory",
        ADD,
        "address_space",
        says="host code touches",
        marks=pytest.mark.emulator_only,
    ),
    fault("shuffle_meets_syncwarp", ADD, "barrier", says="__syncwarp", marks=pytest.mark.emulator_only),
    fault("shuffle_width_24", ADD, "barrier", says="width of 24", marks=pytest.mark.emulator_only),
    fault(
        "syncwarp_leaves_itself_out", ADD, "barrier", says="leaves it out", marks=pytest.mark.emulator_only
    ),
    fault("asks_for_impossible_workspace", ADD, "workspace", says="more than the device has"),
    fault("doubles_subnormals", SUBNORMALS, "values", "float32_chain"),
    fault("halves_subnormals", SUBNORMALS, "values", "float32_chain"),
]


@pytest.mark.parametrize(("variant", "case", "checks", "says"), FAULTS)
def test_fault_fails_exactly_there(run, variant, case, checks, says):
    result = run("--case", case, variant=variant)
    assert result.code == 1, result.out + result.err
    assert result.failed_names == checks, result.out
    assert any(says in check["message"] for check in result.failed_checks), result.out


@pytest.mark.parametrize(
    ("variant", "checks", "tensor", "side", "offset"),
    [
        ("reads_past_end", {"guard_pages"}, "Y", "end", 67 * 64 * 4),
        ("reads_before_start", {"guard_pages"}, "X", "start", -4),
        ("writes_past_end", {"canaries", "guard_pages"}, "output", "end", 67 * 64 * 4),
        ("writes_before_start", {"canaries", "guard_pages"}, "output", "start", -4),
        ("overruns_workspace", {"canaries", "guard_pages"}, "workspace", "end", 256),
    ],
)
def test_stray_access_names_tensor_side_and_offset(run, backend, variant, checks, tensor, side, offset):
    result = run("--case", ADD, variant=variant)
    assert result.failed_names == checks, result.out
    for check in result.failed_checks:
        assert (check["tensor"], check["memory"]["side"]) == (tensor, side)
        known = backend == "emulator" or check["name"] == "canaries"
        assert check["memory"].get("offset") == (offset if known else None)


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("variant", "case", "limit"),
    [
        ("launches_empty_grid", "gated_add/empty/T=float32,C=7", "grid.x is 0"),
        ("rows_on_grid_y", "gated_add/many_rows/T=float16,rows=65536", "grid.y is 65536"),
        ("too_many_threads", ADD, "block.x is 2048"),
        ("too_much_shared_memory", ADD, "dynamic shared memory in bytes is 262144"),
    ],
)
def test_emulator_names_the_broken_limit(run, variant, case, limit):
    assert limit in run("--case", case, variant=variant).out


def test_grid_limit_is_exact(run):
    result = run("--case", "gated_add/many_rows/T=float16", variant="rows_on_grid_y")
    assert statuses(result) == ["pass", "fail", "fail"]


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["missing_barrier", "overruns_shared"])
def test_gpu_sees_shared_memory_faults(run, variant):
    assert run("--case", NORM, variant=variant).code == 1


@pytest.mark.gpu
def test_sanitizer_findings_reach_their_case(run):
    cases = ["--case", "gated_rms_norm/narrow/T=float32,C=8", "--case", "gated_rms_norm/empty/T=float32"]
    result = run(*cases, "--sanitize", variant="harmless_race")
    assert result.failed_names == {"racecheck"}, result.out
    failed = [case for case in result.report["cases"] if case["status"] == "fail"]
    assert [case["id"] for case in failed] == [cases[1]]
    assert "norm_kernel" in failed[0]["log"]
    assert "--sanitize" in failed[0]["reproduce"]
