"""Faults of mtp_moe are caught, in the field of its results where they happen."""

import pytest

pytestmark = pytest.mark.each_backend

EXACT = "mtp_moe/exact_sums/sizes=middle,signs=positive,top_k=4"


@pytest.mark.parametrize(
    ("variant", "case", "tensors"),
    [
        (
            "nan_defeats_top_k",
            "mtp_moe/special_logit/value=nan,at=0,E=24",
            {"scratch.experts", "scratch.hidden"},
        ),
        ("scratch_not_cleared", EXACT, {"scratch.header_padding", "scratch.padding", "scratch"}),
        ("swapped_nibbles", EXACT, {"scratch.hidden", "output"}),
        ("subnormal_scales_as_normal", "mtp_moe/every_gate_scale/H=16", {"scratch.hidden"}),
        ("subnormal_scales_as_normal", "mtp_moe/every_down_scale/I=16", {"output"}),
        (
            "ties_to_higher_index",
            "mtp_moe/tie_at_the_cut/top_k=2,E=24",
            {"scratch.experts", "scratch.hidden", "output"},
        ),
        ("ranks_by_logit", "mtp_moe/underflow_ties/E=24", {"scratch.experts", "scratch.hidden"}),
        ("skips_rounding_w", EXACT, {"scratch.weights"}),
        *[(f"skips_rounding_{point}", EXACT, {"scratch.hidden"}) for point in "gus"],
        *[(f"skips_rounding_{point}", EXACT, {"output"}) for point in ("h", "d", "y", "output")],
    ],
)
def test_fault_is_caught_in_its_field(run, variant, case, tensors):
    result = run("--case", case, variant=variant)
    assert result.code == 1, result.out + result.err
    assert {check["tensor"] for check in result.failed_checks} == tensors, result.out


def test_rows_beyond_the_grid_may_be_refused_but_not_lost(run):
    beyond = "mtp_moe/beyond_the_grid/R=65536"
    assert run("--case", beyond, variant="rows_on_grid_y").failed_names == {"launch"}
    assert run("--case", beyond, variant="refuses_many_rows").code == 0


def test_plain_serial_sums_raise_no_alarm(run):
    slow = [
        "--exclude",
        "*/*grid*",
        "--exclude",
        "*/wide_*",
        "--exclude",
        "*/model_*",
        "--exclude",
        "*/worked_example",
    ]
    result = run(
        "--case",
        "mtp_moe",
        "--skip-tag",
        "rejection",
        "--skip-tag",
        "huge",
        *slow,
        "--precision",
        "strict",
        variant="plain",
    )
    assert result.code == 0, result.out
