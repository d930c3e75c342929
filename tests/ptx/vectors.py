"""Runs every form through a CUDA runtime: NVIDIA's to record vectors, and the stand-in to replay them.

python3 tests/ptx/vectors.py /usr/local/cuda/lib64/libcudart.so tests/ptx/hopper.npz   # on a GPU of sm_90
"""

import functools
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import programs
from forms import FORMS
from hopper_forms import MAPS_TO_ENCODE, PROGRAMS
from operands import LANES, bits_of, operand
from runtime import Runtime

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
    return programs.HEADER + "".join(map(kernel_of, FORMS))


def operands_of(form):
    columns = [cached_operand(kind, i, len(form.inputs) == 1) for i, kind in enumerate(form.inputs)]
    return np.array(columns, np.uint64).reshape(-1, LANES)


def run_form(runtime, form, threads=32):
    """A row for each output."""
    outputs = np.zeros((len(form.outputs), LANES), np.uint64)
    addresses = [runtime.put("in", operands_of(form)), runtime.put("out", outputs), runtime.put("far", b"")]
    runtime.launch(name_of(form), LANES // 32, threads, addresses)
    return runtime.get("out", outputs)


def assemble(text):
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder) / "forms.ptx", Path(folder) / "forms.cubin"
        source.write_text(text)
        subprocess.run(["ptxas", "-arch=sm_90a", source, "-o", cubin], check=True)
        return cubin.read_bytes()


def record(library, file):
    """Each form's name once for each of its rows, the rows, and what each program has given."""
    runtime = Runtime(library, assemble(module_text()))
    rows = [(name_of(form), row) for form in FORMS for row in run_form(runtime, form)]
    runtime = Runtime(library, assemble(programs.module_text(PROGRAMS)))
    sums = {own.name: programs.checksums(programs.run(runtime, own)) for own in PROGRAMS}
    statuses = [programs.encode(runtime, own, runtime.put("in", b""))[0] for own in MAPS_TO_ENCODE]
    np.savez_compressed(
        file, names=[name for name, _ in rows], rows=[row for _, row in rows], statuses=statuses, **sums
    )


if __name__ == "__main__":
    record(*sys.argv[1:])
