"""An ordinary test for a GPU. Without one, run it under conformance-emulate."""

import torch
from triton_softmax import softmax


def test_softmax() -> None:
    x = torch.randn(8, 1000, device="cuda")
    torch.testing.assert_close(softmax(x), torch.softmax(x, -1))
