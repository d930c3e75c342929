"""From one randn example: faulty Triton kernels must fail, and sound ones pass."""

import functools

import pytest
import torch
from torch.nn import functional

from support.checks import check_as_given, failed_checks, failure_of
from support.triton_kernels import KERNELS

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
COLUMNS = {"x": (None, "columns")}
# The reference, the shapes of its float arguments, and the axes that may vary.
OPERATORS = {
    "logsumexp": (lambda x: x.logsumexp(-1), [(4, 256)], COLUMNS),
    "log_softmax": (lambda x: x.log_softmax(-1), [(4, 256)], COLUMNS),
    "cross_entropy": (
        lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
        [(4, 256)],
        {},
    ),
    "variance": (lambda x: x.var(-1), [(4, 256)], COLUMNS),
    "normalize": (lambda x: functional.normalize(x.float(), dim=-1).to(x.dtype), [(4, 200)], {}),
    "gelu": (lambda x: functional.gelu(x), [(4, 256)], COLUMNS),
    "soft_cap": (lambda x: 30 * torch.tanh(x / 30), [(4, 256)], {}),
    "log_sigmoid": (lambda x: functional.logsigmoid(x), [(4, 256)], {}),
    "cumsum": (lambda x: x.cumsum(-1), [(4, 256)], COLUMNS),
    "argmax": (lambda x: x.argmax(-1), [(4, 200)], {}),
    "quantize": (lambda x: (x * 16).clamp(-127, 127).round().to(torch.int8), [(4, 200)], {}),
    "matmul": (lambda a, b: a @ b, [(32, 128), (128, 32)], {"a": (None, "depth"), "b": ("depth", None)}),
    "attention": (
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        [(16, 32), (64, 32), (64, 32)],
        {"k": ("keys", None), "v": ("keys", None)},
    ),
}
FAULTS = [
    ("logsumexp", "no_maximum", F32, "values"),
    ("logsumexp", "finite_start", F32, "values"),
    ("logsumexp", "tail_dropped", F32, "values"),
    ("logsumexp", "masked_start", BF16, "values"),
    ("log_softmax", "padded_with_zeros", BF16, "values"),
    ("log_softmax", "log_of_the_softmax", F32, "values"),
    ("cross_entropy", "probability_clamped", F32, "values"),
    ("cross_entropy", "no_maximum", F32, "values"),
    ("variance", "raw_moments", F32, "values"),
    ("variance", "biased", BF16, "values"),
    ("variance", "padding_counted", F32, "values"),
    ("normalize", "half_squares", F16, "values"),
    ("normalize", "no_floor", F32, "values"),
    ("normalize", "epsilon_under_the_root", F32, "values"),
    ("gelu", "tanh_form", BF16, "values"),
    ("gelu", "unmasked_load", F32, "guard_pages"),
    ("gelu", "truncated", BF16, "values"),
    ("soft_cap", "growing_exponential", BF16, "values"),
    ("log_sigmoid", "log_of_the_sigmoid", F32, "values"),
    ("cumsum", "carry_replaced", F32, "values"),
    ("cumsum", "half_carry", BF16, "values"),
    ("argmax", "padded_with_zeros", F32, "values"),
    ("argmax", "last_of_equals", F32, "values"),
    ("argmax", "compared_in_half", F32, "values"),
    ("quantize", "wraps", F32, "values"),
    ("quantize", "ties_up", F32, "values"),
    ("matmul", "tail_dropped", F16, "values"),
    ("matmul", "half_accumulator", F16, "values"),
    ("matmul", "tf32", F32, "values"),
    ("matmul", "split_k_into_garbage", F32, "values"),
    ("attention", "maximum_from_zero", BF16, "values"),
    ("attention", "padding_attended", BF16, "values"),
]
CONTROLS = [
    ("logsumexp", "online", F32, {}),
    ("logsumexp", "base_two", BF16, {}),
    ("log_softmax", "online", BF16, {}),
    ("log_softmax", "base_two", F32, {}),
    ("cross_entropy", "online", F32, {}),
    ("variance", "welford", F32, {}),
    ("variance", "two_passes", F16, {}),
    ("normalize", "divides", F16, {}),
    ("normalize", "reciprocal", F32, {}),
    ("gelu", "erf", F32, {}),
    ("soft_cap", "from_the_sigmoid", F32, {}),
    ("log_sigmoid", "stable", F32, {}),
    ("cumsum", "by_blocks", F32, {}),
    ("argmax", "first_of_equals", F32, {}),
    ("quantize", "ties_to_even", F32, {}),
    ("matmul", "fused_multiply_add", F32, {}),
    ("matmul", "tensor_cores", BF16, {}),
    ("matmul", "tf32", F32, {"precision": "tensor_core"}),
    ("matmul", "split_k", F16, {}),
    ("matmul", "split_k_by_atomics", F32, {"deterministic": False}),
    ("attention", "online", BF16, {}),
    ("attention", "online", F16, {}),
]


def arguments(op, variant, dtype):
    reference, shapes, axes = OPERATORS[op]
    generator = torch.Generator().manual_seed(0)
    example = [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]
    example += [torch.tensor([0, 255, 7, 128])] if op == "cross_entropy" else []
    return {
        "kernel": functools.partial(KERNELS[op], variant),
        "reference": reference,
        "example": example,
        "axes": axes,
    }


@functools.cache
def report_on(op, variant, dtype):
    return failure_of(**arguments(op, variant, dtype)).report


@pytest.mark.parametrize(("op", "variant", "dtype", "check"), FAULTS)
def test_a_fault_is_caught(op, variant, dtype, check):
    assert check in failed_checks(report_on(op, variant, dtype))


def test_the_usual_tolerance_on_the_example_passes_most_of_them():
    def passes(op, variant, dtype):
        example = next(
            case for case in report_on(op, variant, dtype)["cases"] if case["id"] == "kernel/example"
        )
        values = [check["errors"] for check in example["checks"] if check["name"] == "values"]
        return bool(values) and not any(errors.get("beyond_usual_tolerance") for errors in values)

    missed = sum(passes(*fault[:3]) for fault in FAULTS)
    print(f"assert_close's tolerances pass {missed} of {len(FAULTS)} faults")
    assert 2 * missed > len(FAULTS)


@pytest.mark.filterwarnings("error::conformance.CheckWarning")
@pytest.mark.parametrize(("op", "variant", "dtype", "options"), CONTROLS)
@pytest.mark.sampled(2)
def test_a_control_passes(op, variant, dtype, options):
    given = arguments(op, variant, dtype)
    report = check_as_given(
        given.pop("kernel"), given.pop("reference"), given.pop("example"), shrink=False, **given, **options
    )
    assert report["summary"]["pass"] > 20
