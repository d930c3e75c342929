"""PyTorch's unfused attention."""

from torch.nn.attention import SDPBackend

from conformance.adapters.shared import pytorch_functions
from conformance.adapters.shared.pytorch_attention import attention_with

DEVICE = pytorch_functions.DEVICE
GRADE = "standard"

group_query_attention = attention_with(SDPBackend.MATH)
