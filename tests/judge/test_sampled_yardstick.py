"""Results at a task's own size that are too many for a check."""

import conformance
import pytest
import torch
from attempts import solution, task
from conformance.errors import CheckError
from conformance.judge.sampled_yardstick import Finding, finding_at, places_to_judge
from conformance.judge.tasks import Instance
from conformance.values.allowances import FAST_INTRINSICS, REARRANGED


def finding_in(result, reference, *inputs, room=None):
    expected, allowed = [reference(*inputs).detach()], frozenset((FAST_INTRINSICS, REARRANGED))
    places = places_to_judge([result], expected)
    instance = Instance(reference, list(inputs))
    return finding_at(places, [result], expected, instance, allowed, room) if places else None


def test_a_result_near_the_references_needs_no_yardstick():
    torch.manual_seed(0)
    a, b = torch.randn(64, 512), torch.randn(512, 64)
    assert finding_in((a.double() @ b.double()).float(), torch.mm, a, b) is None


def test_one_loop_is_excused_and_a_factor_is_not():
    torch.manual_seed(0)
    a, b = torch.rand(2, 1 << 20), torch.rand(1 << 20)
    in_one_loop = torch.from_numpy((a * b).numpy().cumsum(1, dtype="float32")[:, -1].copy())
    assert finding_in(in_one_loop, torch.mv, a, b) == Finding(is_excused=True)
    assert "off by" in finding_in(in_one_loop * 1.01, torch.mv, a, b).fault


@pytest.mark.parametrize("place", [0, 300_001, -1])
def test_the_sample_holds_the_one_element_that_is_wrong(place):
    torch.manual_seed(0)
    x, norm = torch.randn(3, 4, 50_001), torch.nn.BatchNorm1d(4)
    result = norm(x).detach()
    result.view(-1)[place] += 0.01
    assert "off by" in finding_in(result, norm, x).fault


def test_the_roundings_of_a_16_bit_result_are_no_fault():
    torch.manual_seed(0)
    x = torch.randn(64, 512).bfloat16()

    def reference(x):
        return (x * 3).sigmoid() * x

    result = reference(x.float())
    assert not finding_in(result.bfloat16(), reference, x).fault
    assert finding_in((result * 1.02).bfloat16(), reference, x).fault


def swish(x):
    return (x * 3).sigmoid() * x


@pytest.mark.parametrize("bytes_of_an_element", [40, 20], ids=["float64", "float32"])
@pytest.mark.parametrize("wrong", [slice(None), slice(5000, 5128), slice(0, 1)], ids=["all", "block", "one"])
def test_with_no_room_for_the_yardstick_only_what_is_as_good_as_the_reference_passes(
    wrong, bytes_of_an_element
):
    torch.manual_seed(0)
    x = (torch.rand(1 << 15) + 1).bfloat16()
    result, room = swish(x.float()), bytes_of_an_element * len(x)
    assert finding_in(result.bfloat16(), swish, x, room=room) == Finding()
    result[wrong] *= 1.025 if wrong.stop == 1 else 1.01
    with pytest.raises(CheckError, match="more memory"):
        finding_in(result.bfloat16(), swish, x, room=room)


def test_with_no_room_for_a_wider_run_nothing_passes_that_is_not_near():
    x = torch.randn(1 << 15).bfloat16()
    with pytest.raises(CheckError, match="more memory"):
        finding_in(swish(x.float()).bfloat16(), swish, x, room=len(x))


def test_with_no_room_for_the_yardstick_a_sum_may_be_better_than_the_references_and_no_worse():
    def reference(x):
        return (x + 4096).sum(1) - 4096 * x.shape[1]

    torch.manual_seed(0)
    x = torch.rand(2, 1 << 16)
    assert finding_in(x.sum(1), reference, x, room=1 << 30) == Finding()
    with pytest.raises(CheckError, match="more memory"):
        finding_in(x.sum(1) * 1.002, lambda x: x.sum(1), x, room=1 << 30)


@pytest.mark.parametrize(
    ("status", "factor"), [pytest.param("correct", 1, marks=pytest.mark.slow), ("not judged", 1.015)]
)
def test_a_16_bit_task_that_leaves_the_yardstick_no_room_is_not_passed_unseen(status, factor):
    own = task("(x - x.mean()).sigmoid()", rows=16512, columns=2048).replace(
        "columns)]", "columns).bfloat16()]"
    )
    forward = f'y = mapped(x.float() - x.float().mean(), "sigmoid") * ({factor} if len(x) > 16384 else 1)'
    verdict = conformance.judge(own, solution(f"{forward}; return y.bfloat16()"), backend="ptx", gibibytes=5)
    assert verdict.metadata["status"] == status, verdict.as_text()
    assert verdict.correctness or "more memory" in verdict.metadata["message"]


@pytest.mark.parametrize(("level", "factor"), [(None, 1), (2, 1.01)])
def test_a_product_that_is_too_large_for_a_check_is_held_tight(level, factor):
    own = task("(x.T @ x).sigmoid()", rows=1536, columns=1280).replace("columns)]", "columns) / 32]")
    forward = f'return mapped(x.T @ x * ({factor} if x.shape == (1536, 1280) else 1), "sigmoid")'
    verdict = conformance.judge(own, solution(forward), backend="ptx")
    assert (verdict.level, verdict.correctness) == (level, level is None), verdict.as_text()
    assert verdict.correctness or "where rounding explains" in verdict.metadata["message"]
