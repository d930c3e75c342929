"""What a reference changes must be changed by the kernel too, and nothing else may be."""

import conformance
import pytest
import torch
from torch import nn
from torch.nn import functional

from support.checks import cause_of, check_as_given, doubled


def by_data(state, rate):
    state["weight"].data.sub_(state["step"], alpha=rate)


def by_new_data(state, rate):
    state["weight"].data = state["weight"].data - rate * state["step"]


def by_new_entry(state, rate):
    state["weight"] = state["weight"] - rate * state["step"]


def through_a_view(state, rate):
    state["weight"].detach().view(-1).sub_(rate * state["step"].view(-1))


UPDATES = [by_data, by_new_data, by_new_entry, through_a_view]


@pytest.mark.parametrize("reference", UPDATES)
def test_an_update_counts_however_it_is_written(reference):
    example = ({"weight": torch.randn(3, 4), "step": torch.randn(3, 4)}, 0.5)
    for kernel in UPDATES:
        check_as_given(kernel, reference, example, keep=["state_0", "state_1"])
    assert cause_of(lambda state, rate: None, reference, example) == "values"


@pytest.mark.parametrize("kernel", UPDATES)
def test_an_update_that_the_reference_does_not_make_fails(kernel):
    def and_result(state, rate):
        kernel(state, rate)
        return state["step"] * 2

    example = ({"weight": torch.randn(3, 4), "step": torch.randn(3, 4)}, 0.5)
    assert cause_of(and_result, lambda state, rate: state["step"] * 2, example) == "inputs_unchanged"


def test_a_change_of_an_inputs_shape_fails():
    assert cause_of(lambda x: x.t_().t() * 2, doubled, torch.randn(3, 4)) == "inputs_unchanged"


def test_an_update_that_the_example_hides_is_still_demanded():
    assert cause_of(lambda x: None, lambda x: x.relu_(), torch.rand(8) + 1) == "values"


def test_a_parameters_gradient_is_an_input(either_way):
    def step(weight, sign=1):
        weight.data.add_(weight.grad.clamp(min=-100 * sign), alpha=-0.5)

    weight = nn.Parameter(torch.randn(8))
    weight.grad = torch.randn(8)
    check_as_given(step, step, weight, axes={"weight": ["n"]})
    assert cause_of(lambda weight: step(weight, 2), step, weight) == "values"


def test_running_statistics_are_judged(either_way):
    def norm(x, mean, variance, momentum=0.1):
        return functional.batch_norm(x, mean, variance, training=True, momentum=momentum)

    example = torch.randn(12, 4), torch.randn(4), torch.rand(4)
    check_as_given(norm, norm, example)
    assert cause_of(lambda *given: norm(*given, 0.2), norm, example) == "values"


class Average(nn.Module):
    def __init__(self, share=0.25, is_in_place=True):
        super().__init__()
        self.share, self.is_in_place = share, is_in_place
        self.register_buffer("mean", torch.randn(6))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls += 1
        new = self.mean * 0.75 + x * self.share
        self.mean = self.mean.copy_(new) if self.is_in_place else new
        return x * 2


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_modules_buffers_are_judged_and_left_as_they_were(is_in_place, either_way):
    reference, x = Average(is_in_place=is_in_place), torch.randn(6)
    buffer, before = reference.mean, reference.mean.clone()
    for kernel in (Average(), Average(is_in_place=False), reference, nn.Sequential(Average())):
        check_as_given(kernel, reference, x, keep="x")
    assert cause_of(Average(share=0.5), reference, x) == "values"
    assert reference.mean is buffer and buffer.equal(before) and reference.calls == 0


def test_a_captured_tensor_is_judged(either_way):
    total = torch.zeros(6)

    def adding(times):
        return lambda x: total.add_(x, alpha=times).sum() * 0 + x * 2

    check_as_given(adding(1), adding(1), torch.randn(6), keep="x")
    assert cause_of(adding(2), adding(1), torch.randn(6), keep="x") == "values"
    assert not total.any()


def test_state_that_the_kernel_lacks_is_no_pass_unless_it_is_declared():
    with pytest.raises(conformance.CheckError, match=r"changes mean.*overwrites=\['mean'\]"):
        check_as_given(doubled, Average(), torch.randn(6))
    check_as_given(doubled, Average(), torch.randn(6), overwrites="mean")


def test_a_kernel_must_spare_what_the_reference_only_reads(either_way):
    class Careless(nn.BatchNorm1d):
        def forward(self, x):
            y = super().forward(x)
            if x.max() > 100:
                self.running_var.fill_(1.0000001)
            return y

    assert cause_of(Careless(4).eval(), nn.BatchNorm1d(4).eval(), torch.randn(5, 4)) == "inputs_unchanged"


@torch.library.custom_op("untruthful::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x.mul_(0.5) * 2


@pytest.mark.filterwarnings("ignore::conformance.CheckWarning")
def test_a_write_that_an_operator_does_not_declare_is_seen():
    check_as_given(lambda x: x.mul_(0.5) * 2, lambda x: halve(x), torch.randn(8), keep="x")
    assert cause_of(torch.clone, lambda x: halve(x), torch.randn(8), keep="x") == "accuracy"
