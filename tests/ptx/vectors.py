"""Runs every form through a CUDA runtime: NVIDIA's to record vectors, and the stand-in to replay them.

python3 tests/ptx/vectors.py /usr/local/cuda/lib64/libcudart.so tests/ptx/h200.npz   # on a GPU of sm_90
"""

import ctypes
import functools
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from forms import FORMS
from operands import LANES, bits_of, operand

HEADER = ".version 8.7\n.target sm_90\n.address_size 64\n"
FRAME = """
.visible .entry {name}(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch) {{
  .reg .pred p; .reg .b32 t, lane, own, tile, m<24>; .reg .b64 w, in, out, far;
  .shared .align 128 .b8 lanes[2048];
  mov.u32 lane, %tid.x; mov.u32 t, %ctaid.x; mad.lo.u32 t, t, 32, lane;
  ld.param.u64 in, [inputs]; ld.param.u64 out, [outputs]; ld.param.u64 far, [scratch];
  mad.wide.u32 in, t, 8, in; mad.wide.u32 out, t, 8, out; mad.wide.u32 far, t, 64, far;
  mov.u32 tile, lanes; mad.lo.u32 own, lane, 64, tile;
  {loads}
  {text}
  {stores}
  ret;
}}
"""
cached_operand = functools.cache(operand)


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def name_of(form):
    return "form_" + hashlib.sha256(repr(form).encode()).hexdigest()[:12]


def kernel_of(form):
    declarations, loads, stores = [], [], []
    for letter, kinds, moves in (("a", form.inputs, loads), ("d", form.outputs, stores)):
        for i, kind in enumerate(kinds):
            name, bits, offset = f"{letter}{i}", f"b{max(bits_of(kind), 16)}", 8 * LANES * i
            declarations.append(f".reg .{'pred' if kind == 'pred' else bits} {name};")
            if kind != "pred":
                moves.append(
                    f"ld.global.{bits} {name}, [in+{offset}];"
                    if letter == "a"
                    else f"st.global.{bits} [out+{offset}], {name};"
                )
            elif letter == "a":
                moves.append(f"ld.global.b32 t, [in+{offset}]; setp.ne.b32 {name}, t, 0;")
            else:
                moves.append(f"selp.b32 t, 1, 0, {name}; st.global.b32 [out+{offset}], t;")
    return FRAME.format(
        name=name_of(form), loads=" ".join(declarations + loads), text=form.text, stores=" ".join(stores)
    )


def module_text():
    return HEADER + "".join(map(kernel_of, FORMS))


def operands_of(form):
    columns = [cached_operand(kind, i, len(form.inputs) == 1) for i, kind in enumerate(form.inputs)]
    return np.array(columns, np.uint64).reshape(-1, LANES)


class Runtime:
    def __init__(self, library, image):
        self.cuda, self.module, self.image = ctypes.CDLL(str(library)), ctypes.c_void_p(), image
        self.call("cudaLibraryLoadData", ctypes.byref(self.module), image, None, None, 0, None, None, 0)
        self.buffers = [ctypes.c_void_p() for _ in range(3)]
        for buffer in self.buffers:
            self.call("cudaMalloc", ctypes.byref(buffer), ctypes.c_size_t(16 * 8 * LANES))

    def call(self, name, *arguments):
        if error := getattr(self.cuda, name)(*arguments):
            raise RuntimeError(f"{name} gives the error {error}")

    def copy(self, to, source, size):
        self.call("cudaMemcpy", to, source, ctypes.c_size_t(size), 4)

    def run(self, form):
        """A row for each output."""
        inputs, outputs = operands_of(form), np.zeros((len(form.outputs), LANES), np.uint64)
        self.copy(self.buffers[0], ctypes.c_void_p(inputs.ctypes.data), inputs.nbytes)
        self.copy(self.buffers[1], ctypes.c_void_p(outputs.ctypes.data), outputs.nbytes)
        kernel = ctypes.c_void_p()
        self.call("cudaLibraryGetKernel", ctypes.byref(kernel), self.module, name_of(form).encode())
        arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, self.buffers))
        self.call(
            "cudaLaunchKernel",
            kernel,
            Dim3(LANES // 32, 1, 1),
            Dim3(32, 1, 1),
            arguments,
            ctypes.c_size_t(0),
            None,
        )
        self.copy(ctypes.c_void_p(outputs.ctypes.data), self.buffers[1], outputs.nbytes)
        return outputs


def assemble():
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder) / "forms.ptx", Path(folder) / "forms.cubin"
        source.write_text(module_text())
        subprocess.run(["ptxas", "-arch=sm_90", source, "-o", cubin], check=True)
        return cubin.read_bytes()


def record(runtime, file):
    """Each form's name once for each of its rows, and the rows."""
    rows = [(name_of(form), row) for form in FORMS for row in runtime.run(form)]
    np.savez_compressed(file, names=[name for name, _ in rows], rows=[row for _, row in rows])


if __name__ == "__main__":
    record(Runtime(sys.argv[1], assemble()), sys.argv[2])
