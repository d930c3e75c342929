"""Programs that carry state, and tensors that are reached by address."""

import pytest

RING = {"address_of": "ring"}


def words(*values, dtype="int64"):
    return {"dtype": dtype, "shape": [len(values)], "values": values}


def tail_case(address=RING, records=2, counter=1, ctl_patches=(), **extra):
    inputs = {
        "next_token": words(5),
        "status": words(0, dtype="int32"),
        "ctl": {**words(0, 0, 0, 0, counter, 0, 0, 0), "patches": ctl_patches},
        "ptrs": words(address, records),
        "ring": {"dtype": "int64", "shape": [2, 8], "memory": "mapped", "fill": {"constant": 0}},
    }
    return {"name": "t", "inputs": inputs, **extra}


def test_failure_names_the_field_and_the_step(run):
    result = run("--case", "fold_tail/interrupted_decode", variant="forgets_errors")
    assert {(check["node"], check["step"]) for check in result.failed_checks} == {("0:fold_mid2", 8)}
    assert "values at node 0:fold_mid2 in step 8" in result.out
    assert "ctl[5]: error bits" in result.out

    result = run("--case", "fold_mid2/example_accept_with_bad_status", variant="stale_word_7")
    assert "ring[2, 7]: record 2, word 7 (third and fourth token)" in result.out


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (tail_case(address=0x7F0000001000), "looks like a valid address"),
        (tail_case(address=8, records=0), "looks like a valid address"),
        (tail_case(records=3, counter=3), "which has only 128"),
        (tail_case(address={**RING, "offset": 8}, counter=2), "which has only 120"),
        (tail_case(address={**RING, "offset": -8}), "outside the 128 bytes"),
        (tail_case(address={"address_of": "rign"}), 'did you mean "ring"'),
        (tail_case(address={"address_of": "ctl"}), "a parameter of fold_tail"),
        (tail_case(records=RING), "element 1 of ptrs is not an address"),
    ],
)
def test_no_case_aims_at_memory_that_is_not_its_own(run, case_file, case, cause):
    result = run(case_file(case, op="fold_tail"))
    assert result.code == 2
    assert cause in result.err


def test_a_later_step_is_stopped_before_it_leaves_its_ring(run, case_file):
    case = tail_case(records=3, steps=3, ctl_patches=[{"before_step": 2, "at": 4, "value": 3}])
    (check,) = run(case_file(case, op="fold_tail")).failed_checks
    assert (check["name"], check["step"]) == ("case", 2)


def test_state_and_edits_reach_the_next_step(run, case_file):
    inputs = {
        "total": {**words(0, 0, dtype="f32"), "patches": [{"before_step": 2, "at": 1, "value": 100}]},
        "term": {"dtype": "f32", "shape": [2], "per_step": True, "values": [[1, 2], [3, 4], [5, 6]]},
    }
    nodes = [{"op": "add", "inputs": {"A": "total", "B": "term"}, "outputs": {"C": "total"}}]
    case = {
        "name": "t",
        "steps": 3,
        "inputs": inputs,
        "nodes": nodes,
        "expected": {"total": {"values": [9, 106]}},
    }
    assert run(case_file(case, op="add")).code == 0


def test_second_program_must_give_the_same_bits(run, case_file):
    def second(slot):
        return {
            "nodes": [
                {
                    "op": "fold_tail",
                    "attrs": {"ctl_slot": slot},
                    "inputs": ["next_token", "status", "ctl", "ptrs"],
                }
            ]
        }

    assert run(case_file(tail_case(compare=second(2)), op="fold_tail")).code == 0
    (check,) = run(case_file(tail_case(compare=second(-1)), op="fold_tail")).failed_checks
    assert (check["name"], check["identity"]["difference"]["index"]) == ("compare", [2])


def test_host_tensors_are_checked_like_others(run, case_file):
    case = tail_case()
    case["inputs"]["ctl"]["memory"] = "host"
    assert run(case_file(case, op="fold_tail")).code == 0


def test_observer_gives_up_on_a_record_that_never_comes(run):
    (check,) = run("--case", "fold_tail/observed", variant="stops_publishing").failed_checks
    assert (check["name"], check["step"]) == ("host_observer", 100)
    assert "was not published within" in check["message"]
