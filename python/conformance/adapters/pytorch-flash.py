"""PyTorch's flash attention."""

from torch.nn.attention import SDPBackend

from conformance.adapters.shared import pytorch_functions
from conformance.adapters.shared.pytorch_attention import attention_with

DEVICE = pytorch_functions.DEVICE
GRADE = "tensor_core"
ALIGNMENT = 16  # With less it faults or gives wrong values, as `--impl pytorch` shows.

group_query_attention = attention_with(SDPBackend.FLASH_ATTENTION)
