"""Results at a task's own size that are too many for a check."""

import conformance
import pytest
import torch
from attempts import solution, task
from conformance.judge.sampled_yardstick import Finding, finding_at, places_to_judge
from conformance.judge.tasks import Instance
from conformance.values.allowances import FAST_INTRINSICS, REARRANGED


def finding_in(result, reference, *inputs):
    expected, allowed = [reference(*inputs).detach()], frozenset((FAST_INTRINSICS, REARRANGED))
    places = places_to_judge([result], expected)
    instance = Instance(reference, list(inputs))
    return finding_at(places, [result], expected, instance, allowed) if places else None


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


@pytest.mark.parametrize(("level", "factor"), [(None, 1), (2, 1.01)])
def test_a_product_that_is_too_large_for_a_check_is_held_tight(level, factor):
    own = task("(x.T @ x).sigmoid()", rows=1536, columns=1280).replace("columns)]", "columns) / 32]")
    forward = f'return mapped(x.T @ x * ({factor} if x.shape == (1536, 1280) else 1), "sigmoid")'
    verdict = conformance.judge(own, solution(forward), backend="ptx")
    assert (verdict.level, verdict.correctness) == (level, level is None), verdict.as_text()
    assert verdict.correctness or "where rounding explains" in verdict.metadata["message"]
