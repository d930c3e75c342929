"""PyTorch's eager kernels, with the attention backend that it picks by itself."""

from conformance.adapters.shared import pytorch_functions
from conformance.adapters.shared.pytorch_attention import attention_with

DEVICE = pytorch_functions.DEVICE
GRADE = dict.fromkeys(pytorch_functions.OF_SEVERAL_KERNELS, "storage") | {
    "group_query_attention": "tensor_core"
}

globals().update(pytorch_functions.operators(lambda function: function))
group_query_attention = attention_with(None)
