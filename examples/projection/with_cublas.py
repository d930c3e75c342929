"""The projection through cuBLAS, with TF32 allowed:
conformance-run cases.json --reference projection_reference.so --impl with_cublas.py
With --precision storage, the float32 cases fail.
"""

from typing import Any

import torch

DEVICE = "cuda"
GRADE = "tensor_core"
PROMISES = ["strided"]
torch.backends.cuda.matmul.allow_tf32 = True
# No grade lets partial sums be rounded to 16 bits.
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def projection(inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]) -> None:
    x, w = torch.from_dlpack(inputs["X"]), torch.from_dlpack(inputs["W"])
    torch.matmul(x, w.T, out=torch.from_dlpack(outputs["Y"]))
