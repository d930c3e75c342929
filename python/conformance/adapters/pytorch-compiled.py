"""The kernels that torch.compile makes of the same functions."""

import torch

from conformance.adapters.shared import pytorch_functions

DEVICE = pytorch_functions.DEVICE
ALIGNMENT = 16  # It would copy a tensor that has less.
GUARD_ALLOCATIONS = False  # Compiled code allocates where no dispatch mode sees it.

# Past its limit, it would run the eager kernels in their place.
torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
globals().update(
    pytorch_functions.operators(lambda function: torch.compile(function, dynamic=True, fullgraph=True))
)
