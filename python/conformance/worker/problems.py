"""What an exception from a kernel means."""

from __future__ import annotations

import dis
import enum
import re
import traceback
from dataclasses import dataclass

import torch

from conformance.tracing.results import MismatchError
from conformance.virtual_gpu.interpreter import DeviceError
from conformance.worker.kernel import InputReplacedError
from conformance.worker.sources import Place, is_users

_LONGEST_MESSAGE = 1500
_NEEDS_GPU = re.compile(
    r"NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA driver|CUDA error|libcuda\.so|cudaError"
    r"|cannot re-initialize CUDA|(must be|expected|be an?) .{0,12}CUDA (tensor|device)",
    re.IGNORECASE,
)
_OF_THE_DEVICE = re.compile(r"CUDA error|Triton Error|cudaError|CUDNN_STATUS_EXEC|CUBLAS_STATUS_EXEC")
_NEEDS_CPU = re.compile(r"on the same device|device type tensor to numpy|Unhandled FakeTensor Device")


class Kind(enum.Enum):
    # The call is outside the kernel's domain.
    REFUSAL = enum.auto()
    # It cannot be run here, which says nothing of the kernel.
    OBSTACLE = enum.auto()
    FAULT = enum.auto()


@dataclass(frozen=True)
class Problem:
    kind: Kind
    message: str
    # The user's own lines, innermost first.
    places: tuple[Place, ...] = ()
    # The check that a fault counts against, unless that is the run's own.
    check: str = ""


def _message(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    # Triton tells what is wrong in a function that a kernel calls only in the cause.
    if _is_tritons(error) and error.__cause__ is not None:
        text += "\n" + _message(error.__cause__)
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:500]} [...] {text[500 - _LONGEST_MESSAGE :]}"


def _is_tritons(error: BaseException) -> bool:
    return any(kind.__name__ == "TritonError" for kind in type(error).__mro__)


def _lacks_gpu(error: BaseException) -> bool:
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "/torch/cuda/" in files[-1] or bool(_NEEDS_GPU.search(_message(error)))


def _is_raised_by_the_user(error: BaseException) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False
    return is_users(last.tb_frame.f_code.co_filename)


def _is_deliberate(error: BaseException) -> bool:
    """As TORCH_CHECK's, a lookup in a table of sizes, or any that the user's own code raises."""
    if isinstance(error, DeviceError) or _OF_THE_DEVICE.search(str(error)):
        return False
    return isinstance(error, RuntimeError | KeyError) or _is_raised_by_the_user(error)


def refuses_gradients(error: BaseException) -> bool:
    """Whether a forward pass that works without gradients means to raise with them."""
    is_autograds = isinstance(error, RuntimeError) and re.search("grad|differentia|derivative", str(error))
    return bool(
        is_autograds
        or isinstance(error, AssertionError | NotImplementedError)
        or _is_raised_by_the_user(error)
    )


def problem_of(
    error: BaseException, may_refuse: bool, has_gpu: bool, was_moved: bool, is_like_the_example: bool = True
) -> Problem:
    """`was_moved` says that the example was on the CPU, and the call is not."""
    message = _message(error)
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    places = tuple(
        (frame.f_code.co_filename, line) for frame, line in frames if is_users(frame.f_code.co_filename)
    )
    if isinstance(error, MismatchError):
        return Problem(Kind.FAULT, str(error), check="results")
    if isinstance(error, InputReplacedError):
        return Problem(Kind.FAULT, str(error), check="inputs_unchanged")
    # On the virtual GPU, PyTorch's operators get their results from the host's allocator.
    if (
        isinstance(error, MemoryError | torch.OutOfMemoryError | ImportError)
        or "can't allocate memory" in message
    ):
        return Problem(Kind.OBSTACLE, message, places)
    if not has_gpu and _lacks_gpu(error):
        return Problem(Kind.OBSTACLE, f"it needs a real GPU: {message}", places)
    if was_moved and _NEEDS_CPU.search(message):
        advice = 'the example was moved to the GPU; for code that is meant for the CPU, pass backend="cpu"'
        return Problem(Kind.OBSTACLE, f"{advice}: {message}", places)
    is_refusal = isinstance(error, AssertionError | ValueError | NotImplementedError) or _is_tritons(error)
    is_refusal |= not is_like_the_example and _is_deliberate(error)
    return Problem(Kind.REFUSAL if is_refusal and may_refuse else Kind.FAULT, message, places)
