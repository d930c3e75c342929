"""Runs that are made in a batch, as on a GPU, find what they find one by one."""

import json

import pytest

from support.paths import ROOT

CATALOGUE = [json.loads(line) for line in (ROOT / "tests/faults/catalogue.jsonl").read_text().splitlines()]
NO_LARGE_CASES = ("--skip-tag", "huge", "--skip-tag", "fills_gpu")
BATCHED = ("alignment", "guard_pages", "in_place", "row_alone", "strides", "float32_chain")
FAULTS = [
    *(
        next(own for own in CATALOGUE if own.get("check") == check and "backend" not in own)
        for check in BATCHED
    ),
    # These calls have so many tensors that their runs take several batches.
    *(own for own in CATALOGUE if own["op"].startswith("fold_") and own.get("check") in BATCHED),
]


@pytest.fixture
def both_ways(run, monkeypatch):
    def invoke(*arguments, **options):
        results = []
        for choice in "01":
            monkeypatch.setenv("CONFORMANCE_BATCH_RUNS", choice)
            results.append(run(*arguments, *NO_LARGE_CASES, **options))
        return results

    return invoke


def test_sound_kernels_get_the_same_findings(both_ways):
    singly, batched = both_ways("--explore", "220")
    assert batched.code == 0
    assert [case["checks"] for case in batched.report["cases"]] == [
        case["checks"] for case in singly.report["cases"]
    ]


def example_of(run, entry):
    """A case that the fault's own check fails. The first to fail need not be one."""
    search = ("--case", entry["op"], "--skip-tag", "rejection", *NO_LARGE_CASES)
    for extent in (["--fail-fast"], []):
        for name, case in run(*search, *extent, variant=entry["fault"]).cases.items():
            if any((check["name"], check["status"]) == (entry["check"], "fail") for check in case["checks"]):
                return name
    return pytest.fail(f"{entry['check']} fails no case")


def test_each_run_of_a_batch_has_its_own_conditions(both_ways):
    singly, batched = both_ways("--case", "gated_rms_norm/worked_example", variant="underruns_shared")
    assert batched.failed_names == singly.failed_names == {"shared_memory"}


@pytest.mark.parametrize("entry", FAULTS, ids=lambda entry: f"{entry['op']}/{entry['fault']}")
@pytest.mark.sampled(2)
def test_a_fault_is_placed_as_it_is_singly(both_ways, run, entry):
    singly, batched = both_ways("--case", example_of(run, entry), variant=entry["fault"])
    assert entry["check"] in batched.failed_names
    assert batched.failed_names == singly.failed_names
