"""Writes the seeds of the PTX and fatbin fuzzers into the folder that it is given."""

import struct
import sys
from pathlib import Path

from forms import FORMS
from hopper_forms import PROGRAMS
from programs import HEADER, module_text
from vectors import kernel_of, name_of

# What the forms lack: variables, calls, branches and source lines.
DECLARATIONS = """
.file 1 "a.cu"
.const .align 4 .b8 table[8] = {1, 2, 3};
.global .align 8 .u64 pointers[2] = {generic(table) + 4, twice};
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.func (.param .b32 result) twice(.param .b32 x) {
  .reg .f32 %f<3>; .local .align 4 .b8 depot[16];
  ld.param.f32 %f1, [x]; mul.f32 %f2, %f1, 0f40000000; st.param.f32 [result + 0], %f2; ret;
}
.visible .entry kernel(.param .align 8 .b8 given[16]) .maxntid 64, 1, 1 {
  .reg .pred %p; .reg .b32 %r<4>; .reg .b64 %rd;
again:
  .loc 1 2 3, function_name label, inlined_at 1 4 5
  { .param .b32 in; .param .b32 out; st.param.b32 [in], %r1; call.uni (out), twice, (in); }
  { .param .b32 in; form: .callprototype _ (.param .b32 _); call %rd, (in), form; }
  targets: .branchtargets again, end;
  brx.idx %r1, targets;
  @!%p bra again;
  bar.sync 0;
end:
  exit;
}
.section .debug_str { label: .b8 95, 0 }
"""


def fatbin_of(payload, flags, full_bytes):
    entry = (
        struct.pack("<H2xIQI8xI8xQ8xQ", 1, 64, len(payload), len(payload), 80, flags, full_bytes) + payload
    )
    return struct.pack("<I4xQ", 0xBA55ED50, len(entry)) + entry


corpus = Path(sys.argv[1])
(corpus / "ptx" / "declarations").write_text(HEADER + DECLARATIONS)
for form in FORMS[::3]:
    (corpus / "ptx" / name_of(form)).write_text(HEADER + kernel_of(form))
for program in PROGRAMS[::2]:
    (corpus / "ptx" / program.name).write_text(module_text([program]))
# Each holds the text ".version" as one literal run.
for name, start, flags in (
    ("plain", b"", 0),
    ("lz4", b"\x80", 0x2000),
    ("zstd", b"\x28\xb5\x2f\xfd\x20\x08\x41\0\0", 0x8000),
):
    (corpus / "fatbin" / name).write_bytes(fatbin_of(start + b".version", flags, 8))
