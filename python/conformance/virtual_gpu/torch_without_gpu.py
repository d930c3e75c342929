"""Lets code that is written for PyTorch's CUDA tensors run on the host's, beside the PTX interpreter."""

from __future__ import annotations

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any

from conformance.virtual_gpu.triton_driver import ARCHITECTURE, MOST_SHARED_BYTES, MULTIPROCESSORS

_PROPERTIES = SimpleNamespace(
    name="NVIDIA GPU, emulated by the PTX interpreter",
    major=ARCHITECTURE // 10,
    minor=ARCHITECTURE % 10,
    multi_processor_count=MULTIPROCESSORS,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=MOST_SHARED_BYTES,
    shared_memory_per_multiprocessor=MOST_SHARED_BYTES + 1024,
    total_memory=8 << 30,
    warp_size=32,
)
_ANSWERS = {
    "current_device": 0,
    "current_stream": SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
    "device": contextlib.nullcontext(),
    "device_count": 1,
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_name": _PROPERTIES.name,
    "get_device_properties": _PROPERTIES,
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "set_device": None,
    "synchronize": None,
}


def activate() -> None:
    torch = importlib.import_module("torch")
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    def on_host(value: Any) -> Any:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    base: Any = torch.overrides.TorchFunctionMode

    class Mode(base):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is torch.Tensor.cuda:
                return args[0]
            if function == torch.Tensor.is_cuda.__get__:
                return True
            if function is torch.Tensor.to:
                args = map(on_host, args)
            return function(*args, **{name: on_host(value) for name, value in (kwargs or {}).items()})

    Mode().__enter__()
