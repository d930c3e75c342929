"""With no option, check also varies flags that change the results, None, tunings and modules' numbers."""

import shutil

import conformance
import pytest
import torch
from torch import randn

from support.checks import domain_of, hunted, times

QUICK = {"axes": {}, "strides": False}


def with_total(x, return_total=False):
    return (x * 2, x.sum(1)) if return_total else x * 2


def totalling(columns):
    return lambda x, return_total=False: (x * 2, x[:, :columns].sum(1)) if return_total else x * 2


def test_a_flag_that_adds_a_result_gets_other_sizes_too():
    text = str(hunted(totalling(128), with_total, randn(4, 8)))
    assert "brought on by return_total = True, and x.shape[1] = " in text and 'keep=["return_total"]' in text
    assert "return_total" not in domain_of(totalling(128), with_total, randn(4, 8), keep="return_total")


def test_a_pass_tells_of_the_other_call_and_has_its_cases():
    report = conformance.check(totalling(None), with_total, randn(4, 8), **QUICK)
    assert "; also with return_total = True; not tried: past 2^31" in report["run"]["domains"]["kernel"]
    names = [case["id"] for case in report["cases"]]
    assert {"kernel/return_total_True/example", "backward/return_total_True/example"} <= set(names)
    assert len(set(names)) == len(names) == sum(report["summary"].values())


def test_a_refused_flag_is_told():
    def kernel(x, return_total=False):
        assert not return_total
        return x * 2

    assert "other values of return_total (refused)" in domain_of(kernel, with_total, randn(4, 8), **QUICK)


def test_a_flag_that_asks_for_work_in_place_is_tried():
    def reference(x, inplace=False):
        return x.mul_(2) if inplace else x * 2

    assert "by inplace = True" in str(hunted(lambda x, inplace=False: x * 2, reference, randn(4, 8), **QUICK))


def biased(x, bias=None):
    return x if bias is None else x + bias


def doubled_with_bias(x, bias=None):
    return biased(x * 2, bias)


def masked(x, mask=None):
    return x * 2 if mask is None else (x * 2).masked_fill(~mask, 0)


def cut_at(x, lengths=None):
    return (
        x * 2 if lengths is None else x * 2 * (torch.arange(x.shape[1], device=x.device) < lengths[:, None])
    )


def scaled(x, scale=None):
    return x * (x.shape[-1] ** -0.5 if scale is None else scale)


@pytest.mark.parametrize("reference", [doubled_with_bias, masked, cut_at, scaled])
def test_a_kernel_that_ignores_an_argument_of_none_fails(reference):
    failure = hunted(lambda x, _: reference(x), reference, (randn(4, 8), None), **QUICK)
    assert "if it is never called with " in str(failure)
    assert "also with " in domain_of(reference, reference, (randn(4, 8), None), **QUICK)


def row_bias(x, bias=None):
    """It takes a bias of any shape for one row."""
    return times(x.contiguous()) + (0 if bias is None else bias.flatten()[: x.shape[1]])


def test_a_guess_of_another_shape_than_the_kernel_takes_is_no_failure():
    domain = domain_of(row_bias, doubled_with_bias, randn(4, 8), **QUICK)
    assert "also with bias = float32[8]" in domain


def test_a_bias_is_not_guessed_by_rows_to_suit_a_fault():
    def kernel(x, bias=None):
        return x * 2 if bias is None else x * 2 + bias.flatten()[: len(x), None]

    assert "brought on by bias" in str(hunted(kernel, doubled_with_bias, randn(4, 8), **QUICK))


def test_an_overrun_fails_with_the_one_shape_that_the_kernel_takes():
    def kernel(x, bias=None):
        assert bias is None or bias.shape == x.shape[1:]
        return times(x) + (0 if bias is None else times(bias, 1, is_masked=False))

    assert "past the end of bias" in str(hunted(kernel, doubled_with_bias, randn(4, 8), **QUICK))


def test_the_stored_case_of_another_call_repeats_that_call(either_way):
    reference = doubled_with_bias

    def kernel(x, bias=None):
        return x * 2 if bias is None else x * 2 + bias.square()

    failure = hunted(kernel, reference, randn(4, 8), shrink=True)
    case = next(failure.folder.glob("[sc]*.json"))
    assert "by bias = float32[4, 8]" in str(hunted(kernel, reference, randn(4, 8), cases=case))
    with pytest.raises(conformance.CheckError, match="cases has cases of bias = float32"):
        conformance.check(lambda x: x * 2, lambda x: x * 2, randn(4, 8), cases=case)
    shutil.rmtree(failure.folder)


def in_blocks(x, block):
    return sum(part.sum(1) for part in x.split(block, 1)[:2])


def test_a_block_size_that_only_the_kernel_reads_is_varied():
    text = str(hunted(in_blocks, lambda x, block: x.sum(1), (randn(3, 100), 64), **QUICK))
    assert "brought on by block = 32, which the reference ignores" in text


def test_a_block_that_holds_a_whole_row_only_grows():
    domain = domain_of(
        lambda x, block: x[:, :block].sum(1), lambda x, _: x.sum(1), (randn(3, 50), 64), **QUICK
    )
    assert "other values of _" in domain


def test_a_flag_that_only_the_kernel_reads_may_change_all_but_its_values():
    example = (randn(4, 8), False)
    hunted(lambda x, fast: x * (2 + fast), lambda x, fast: x * 2, example, **QUICK)
    in_place = domain_of(lambda x, own: x.mul_(2) if own else x * 2, lambda x, own: x * 2, example, **QUICK)
    assert "other values of own (some refused)" in in_place


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.eps, self.is_centred = 1e-6, False

    def forward(self, x):
        x = x - x.mean(-1, keepdim=True) if self.is_centred else x
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()


class FixedEpsilon(Norm):
    def forward(self, x):
        x = x - x.mean(-1, keepdim=True) if self.is_centred else x
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


class NeverCentred(Norm):
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()


class Derived(Norm):
    def __init__(self):
        super().__init__()
        self.root = self.eps**0.5

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.root**2).rsqrt()


def test_a_modules_numbers_take_other_values_and_keep_their_own(either_way):
    reference = Norm()
    assert "brought on by self.eps = " in str(hunted(FixedEpsilon(), reference, randn(4, 8), **QUICK))
    assert 'keep=["self.is_centred"]' in str(hunted(NeverCentred(), reference, randn(4, 8), **QUICK))
    assert "other values of self.eps and self.is_centred" in domain_of(
        Norm(), reference, randn(4, 8), **QUICK
    )
    assert (reference.eps, reference.is_centred) == (1e-6, False)


def test_a_module_is_also_checked_in_eval_mode_and_with_a_number_for_none():
    class AlwaysTraining(torch.nn.BatchNorm1d):
        def forward(self, x):
            self.training, was = True, self.training
            y, self.training = super().forward(x), was
            return y

    class WithoutEpsilon(torch.nn.RMSNorm):
        def forward(self, x):
            return torch.nn.functional.rms_norm(x, self.normalized_shape, self.weight)

    options = QUICK | {"backward": False}
    assert "self.training = False" in str(
        hunted(AlwaysTraining(8), torch.nn.BatchNorm1d(8), randn(6, 8), **options)
    )
    assert "self.eps = 0.375" in str(hunted(WithoutEpsilon(8), torch.nn.RMSNorm(8), randn(6, 8), **options))


def test_a_number_from_which_the_kernel_may_have_made_another_stays_and_is_told():
    assert "not tried: other values of self.eps" in domain_of(Derived(), Norm(), randn(4, 8), **QUICK)
