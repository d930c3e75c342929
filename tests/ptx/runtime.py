"""A CUDA runtime with one module: NVIDIA's, or the stand-in."""

import ctypes
import functools

import numpy as np

BUFFER_BYTES = 2 << 20


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def call(cuda, name, *arguments):
    if error := getattr(cuda, name)(*arguments):
        raise RuntimeError(f"{name} gives the error {error}")


@functools.cache
def buffer(library, name):
    address = ctypes.c_void_p()
    call(ctypes.CDLL(library), "cudaMalloc", ctypes.byref(address), ctypes.c_size_t(BUFFER_BYTES))
    return address


class Runtime:
    def __init__(self, library, image):
        self.library, self.module, self.image = str(library), ctypes.c_void_p(), image
        self.cuda = ctypes.CDLL(self.library)
        self.call("cudaLibraryLoadData", ctypes.byref(self.module), image, None, None, 0, None, None, 0)

    def call(self, name, *arguments):
        call(self.cuda, name, *arguments)

    def of_driver(self, name):
        function, version = ctypes.c_void_p(), 12000
        self.call(
            "cudaGetDriverEntryPointByVersion", name.encode(), ctypes.byref(function), version, None, None
        )
        return ctypes.CFUNCTYPE(ctypes.c_int)(function.value)

    def put(self, name, contents):
        """Into the buffer of that name. Gives its address."""
        address, data = buffer(self.library, name), bytes(contents)
        self.call("cudaMemcpy", address, data, ctypes.c_size_t(len(data)), 4)
        return address

    def get(self, name, like):
        array = np.empty_like(like)
        start = ctypes.c_void_p(array.ctypes.data)
        self.call("cudaMemcpy", start, buffer(self.library, name), ctypes.c_size_t(array.nbytes), 4)
        return array

    def launch(self, name, blocks, threads, values):
        """`blocks` is a count, or one for each axis."""
        kernel = ctypes.c_void_p()
        self.call("cudaLibraryGetKernel", ctypes.byref(kernel), self.module, name.encode())
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid = Dim3(*blocks) if isinstance(blocks, tuple) else Dim3(blocks, 1, 1)
        self.call("cudaLaunchKernel", kernel, grid, Dim3(threads, 1, 1), arguments, ctypes.c_size_t(0), None)
