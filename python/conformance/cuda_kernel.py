"""A kernel of a .cu file as a Python function of PyTorch's tensors, with no C++ around it."""

from __future__ import annotations

import ctypes
import functools
import importlib
import numbers
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.virtual_gpu.interpreter import DeviceError, target_for

# The kernel's name in the PTX, and for each parameter its size and what it is, are left in two variables.
_DESCRIPTION = """
#include <type_traits>
namespace conformance_description {
template <class T> constexpr int kind_of() {
  using Plain = typename std::remove_cv<T>::type;
  return std::is_floating_point<Plain>::value ? 2 : !std::is_integral<Plain>::value ? 0
                                              : std::is_signed<Plain>::value ? 3 : 1;
}
struct Any { char any; };
template <class T> struct Parameter { static constexpr int code = 1000 * sizeof(T) + kind_of<T>(); };
template <class T> struct Parameter<T*> {
  using Element = typename std::conditional<std::is_void<T>::value, Any, T>::type;
  static constexpr int code = 1000 * sizeof(Element) + 100 + kind_of<Element>();
};
template <class Kernel> struct Codes;
template <class... T> struct Codes<void (*)(T...)> {
  int all[sizeof...(T) + 1] = {Parameter<T>::code..., 1};
};
}
__device__ auto* conformance_kernel = NAME;
__device__ conformance_description::Codes<decltype(conformance_kernel)> conformance_parameters;
"""
_UNSIGNED, _REAL, _SIGNED, _POINTER = 1, 2, 3, 100
_MOST_DYNAMIC_SHARED = 8  # A CUfunction_attribute.

Shape = int | Sequence[int]


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise DeviceError(f"CUDA error in {name}: {os.fsdecode(text.value or b'unknown')}")


@functools.cache
def _function(ptx: str, symbol: str, device: int) -> ctypes.c_void_p:
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    _call("cuModuleGetFunction", ctypes.byref(function), module, symbol.encode())
    return function


def _target() -> str:
    """For the GPU that is there, or else for the newest that the interpreter poses as."""
    cuda = importlib.import_module("torch").cuda
    major, minor = cuda.get_device_capability() if cuda.is_available() else (9, 0)
    # Later GPUs lack wgmma, and nvcc may not know them.
    return "90" if major > 9 else target_for(10 * major + minor)


def _compiled(file: Path, name: str, flags: Sequence[str]) -> str:
    if not file.is_file():
        raise CheckError(f"{file}: there is no such file")
    if (nvcc := shutil.which("nvcc")) is None:
        raise CheckError(f"{file} needs nvcc to be compiled, and that is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "description.cu")
        source.write_text(f'#include "{file}"' + _DESCRIPTION.replace("NAME", name))
        command = [nvcc, "-ptx", "-lineinfo", *flags]
        done = subprocess.run(
            [*command, str(source), "-o", f"{source}.ptx"],
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise CheckError(f"{file} does not compile with a kernel {name}:\n{done.stderr or done.stdout}")
        return Path(f"{source}.ptx").read_text(errors="replace")


def _dimensions(shape: Shape) -> list[int]:
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    if not 1 <= len(sizes) <= 3 or any(not 0 <= own < 2**32 for own in sizes):
        raise TypeError(f"a grid or a block has one to three sizes of 32 bits, not {shape}")
    return [*map(int, sizes), 1, 1][:3]


def _address_of(tensor: Any, size: int, kind: int, place: str) -> int:
    """For a pointer to elements of that size and kind. Integers may well hold narrower ones, packed."""
    if tensor is None:
        return 0
    if not hasattr(tensor, "is_cuda") or not (tensor.is_cuda or tensor.is_pinned()):
        raise TypeError(f"{place} is a pointer, and takes a CUDA tensor or None")
    if kind == _REAL and (tensor.element_size(), tensor.is_floating_point()) != (size, True):
        raise TypeError(f"{place} points to floats of {size} bytes, and is given {tensor.dtype}")
    if kind in (_SIGNED, _UNSIGNED) and 1 < size < tensor.element_size():
        raise TypeError(f"{place} points to integers of {size} bytes, and is given {tensor.dtype}")
    return int(tensor.data_ptr())


class CudaKernel:
    """`kernel[grid, block](arguments)` launches it on PyTorch's current stream.

    A third number gives its bytes of dynamic shared memory. `name` may have template arguments, and `flags`
    go to nvcc. Raises CheckError.
    """

    def __init__(self, file: str | os.PathLike[str], name: str, flags: Sequence[str] | str = ()) -> None:
        self.name, self._file = name, Path(file).absolute()
        self._flags = shlex.split(flags) if isinstance(flags, str) else list(flags)
        # By the flag that names a GPU: the PTX, and the kernel's name in it.
        self._code: dict[str, tuple[str, str]] = {}
        codes = re.search(r" conformance_parameters\[\d+\] = \{(.*)\};", self._code_for_the_gpu()[0])
        assert codes is not None
        words = bytes(map(int, codes[1].split(",")))
        self._codes = [int.from_bytes(words[i : i + 4], "little") for i in range(0, len(words) - 4, 4)]

    def _code_for_the_gpu(self) -> tuple[str, str]:
        names_a_gpu = any(re.match("--?(arch|gpu-arch|gencode)", own) for own in self._flags)
        if (flag := "" if names_a_gpu else f"-arch=sm_{_target()}") not in self._code:
            ptx = _compiled(self._file, self.name, [*filter(None, [flag]), *self._flags])
            symbol = re.search(r" conformance_kernel = (\S+);", ptx)
            if not (symbol and re.search(rf"\.entry {re.escape(symbol[1])}\(", ptx)):
                raise CheckError(f"{self._file}: {self.name} is no __global__ function")
            self._code[flag] = ptx, symbol[1]
        return self._code[flag]

    def __getitem__(self, shape: tuple[Shape, Shape] | tuple[Shape, Shape, int]) -> Any:
        return functools.partial(self._launch, *(*shape, 0)[:3])

    def _bytes_of(self, number: int, value: Any) -> bytes:
        size, kind = divmod(self._codes[number], 1000)
        place = f"argument {number + 1} of {self.name}"
        if kind >= _POINTER:
            return _address_of(value, size, kind - _POINTER, place).to_bytes(8, "little")
        if kind == _REAL and isinstance(value, numbers.Real):
            return bytes((ctypes.c_float if size == 4 else ctypes.c_double)(float(value)))
        if kind in (_SIGNED, _UNSIGNED) and isinstance(value, numbers.Integral):
            try:
                return int(value).to_bytes(size, "little", signed=kind == _SIGNED)
            except OverflowError:
                raise ValueError(f"{place} cannot hold {value}") from None
        if isinstance(value, bytes | ctypes.Structure | ctypes._SimpleCData) and len(bytes(value)) == size:
            return bytes(value)
        wanted = "a float" if kind == _REAL else "an int" if kind else f"{size} bytes or a ctypes.Structure"
        raise TypeError(f"{place} takes {wanted}, not {type(value).__name__}")

    def _launch(self, grid: Shape, block: Shape, shared_bytes: int, *arguments: Any) -> None:
        if len(arguments) != len(self._codes):
            raise TypeError(f"{self.name} takes {len(self._codes)} arguments, and is given {len(arguments)}")
        values = (ctypes.c_char_p * len(arguments))(*(self._bytes_of(*own) for own in enumerate(arguments)))
        torch = importlib.import_module("torch")
        function = _function(*self._code_for_the_gpu(), torch.cuda.current_device())
        if shared_bytes > 48 << 10:
            _call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, shared_bytes)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        _call(
            "cuLaunchKernel",
            function,
            *_dimensions(grid),
            *_dimensions(block),
            shared_bytes,
            stream,
            values,
            None,
        )
