import conformance
import torch
from triton_softmax import softmax


def test_softmax() -> None:
    conformance.check(softmax, lambda x: torch.softmax(x, -1), torch.randn(8, 1000).bfloat16())
