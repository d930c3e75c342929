"""PyTorch's own samples of its operators: each passes as its own kernel, and fails once it is spoilt.

CI runs a seeded share of them, and `make test-slow` all.
"""

import random
import shutil
import warnings
import zlib
from collections import Counter
from fnmatch import fnmatch

import conformance
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from support.checks import check_as_given

TYPES = (torch.float32, torch.bfloat16, torch.int32)
SHARES = 48
# The operators that some case rightly fails, and what leaves that case out.
FAULTS_OF_PYTORCH = {
    # These return uninitialised memory: for a NaN, for a larger size, and for an unknown mode of padding.
    "*_polynomial_*": {"keep": ["x"]},
    "resize_": {"keep": ["args.0.0", "args.0.1", "args.0.2"]},
    "grid_sampler_2d": {"keep": ["args.2"]},
    # In bfloat16, on some CPUs, a NaN reaches outputs that do not depend on it.
    "*conv_transpose1d": {"non_finite": False},
}


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if not op.name.startswith("jiterator")]  # Those need a GPU.


def as_function(op, sample):
    """Some give complex numbers or Python values, which are made real tensors."""

    def real(y):
        if isinstance(y, torch.Tensor):
            return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y.to_dense()
        return torch.tensor(y) if isinstance(y, bool | int | float) else y

    def function(x, args, kwargs):
        return tree_map(real, op.op(x, *args, **kwargs))

    return function, (sample.input, list(sample.args), dict(sample.kwargs))


def spoilt(function):
    def spoil(y):
        if not isinstance(y, torch.Tensor):
            return y
        return y * 1.1 + 0.01 * (y == 0).to(y.dtype) if y.is_floating_point() else ~y

    return lambda *arguments: tree_map(spoil, function(*arguments))


def has_numbers(op, sample):
    """Whether a result has an element that can be spoilt."""
    results = [y for y in tree_leaves(as_function(op, sample)[0](sample.input, sample.args, sample.kwargs))]
    return any(isinstance(y, torch.Tensor) and bool(y.isfinite().any()) for y in results)


def sample_of(op, dtype, seed):
    torch.manual_seed(seed)
    samples = list(op.sample_inputs("cpu", dtype))
    random.Random(f"{op.full_name} {seed}").shuffle(samples)
    return next((own for own in samples if has_numbers(op, own)), None)


def verdict(kernel, reference, example, **options):
    try:
        check_as_given(kernel, reference, example, backend="cpu", shrink=False, **options)
    except conformance.Failure as failure:
        shutil.rmtree(failure.folder)
        return f"fail: {failure}"
    except conformance.CheckError as error:
        return f"error: {error}"
    return "pass"


def verdicts_on(op, dtype, seed=0):
    """On the operator itself, and on a spoilt one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (sample := sample_of(op, dtype, seed)) is None:
            return "error: no sample has a number", "error"
        function, example = as_function(op, sample)
        options = next((own for name, own in FAULTS_OF_PYTORCH.items() if fnmatch(op.name, name)), {})
        own = verdict(function, function, example, **options)
        return own, verdict(spoilt(function), function, example) if own == "pass" else "error"


@pytest.mark.parametrize("share", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, SHARES))])
def test_each_passes_as_itself_and_fails_spoilt(share):
    chosen = [op for op in operators() if zlib.crc32(op.full_name.encode()) % SHARES == share]
    found = {
        (op.full_name, dtype): verdicts_on(op, dtype)
        for op in chosen
        for dtype in TYPES
        if op.supports_dtype(dtype, "cpu")
    }
    assert not {key: own for key, (own, _) in found.items() if own.startswith("fail")}
    assert not {
        key: other for key, (own, other) in found.items() if own == "pass" and not other.startswith("fail")
    }
    counts = Counter(own.partition(":")[0] for own, _ in found.values())
    # One share is too few to hold to the nine tenths that all together reach.
    assert counts["pass"] >= 0.6 * len(found), found
