"""Every nth of PyTorch's own samples on the virtual GPU, with its gradient, against the CPU."""

import itertools
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

# Random, sparse, only for GPUs, or dependent on the memory around a view or on the phase of a vector.
LEFT_OUT = "empty|rand|drop|normal|bernoulli|multinomial|uniform|cauchy|exponential|geometric|rrelu|lowrank"
LEFT_OUT += "|fractional|attention|sparse|jiterator|as_strided|linalg.eig$"


def on_the_cpu(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def compare(info, sample):
    first, more, options = tree_map(on_the_cpu, (sample.input, sample.args, sample.kwargs))
    results = info(sample.input, *sample.args, **sample.kwargs)
    expected = info(first, *more, **options)
    torch.testing.assert_close(results, expected, check_device=False, equal_nan=True, atol=1e-4, rtol=1e-4)
    outputs = [own for own in tree_leaves(results) if getattr(own, "requires_grad", False)]
    if outputs:
        torch.autograd.backward(outputs, [torch.ones_like(own) for own in outputs])


warnings.simplefilter("ignore")
count = 0
for info in op_db[:: int(sys.argv[1])]:
    if re.search(LEFT_OUT, info.name) or not all(
        info.supports_dtype(torch.float32, own) for own in ("cpu", "cuda")
    ):
        continue
    samples = info.sample_inputs("cuda", torch.float32, requires_grad=info.supports_autograd)
    for sample in itertools.islice(samples, 3):
        if info.name == "_softmax_backward_data" and sample.args[0].dtype != sample.input.dtype:
            continue  # The CPU takes only one type.
        compare(info, sample)
        count += 1
for dtype, number in itertools.product((torch.int32, torch.bfloat16, torch.float32), (3, 2.5)):
    x = torch.arange(1, 9).to(dtype)
    for function in (torch.remainder, torch.fmod, torch.floor_divide, torch.copysign, torch.xlogy):
        torch.testing.assert_close(function(x.cuda(), number).cpu(), function(x, number))
print(count, "agree")
