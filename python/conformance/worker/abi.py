"""The structures of plugin.h and dlpack.h."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    memmove,
)

VERSION = 1
OK, REJECTED, UNSUPPORTED, ERROR = range(4)
TARGETS = {"cuda": 1, "cpu": 3}
# In the order of their bits.
DTYPES = ("float32", "float16", "bfloat16")
PROMISES = (
    "batch_invariant",
    "alignment_invariant",
    "in_place",
    "graph_capture",
    "matches_unfused",
    "no_optional_refusal",
    "strided",
)
DL_CPU, DL_CUDA = 1, 2


def write_text(text: str, address: int, capacity: int) -> None:
    data = text.replace("\0", " ").encode(errors="backslashreplace")[: capacity - 1] + b"\0"
    memmove(address, data, len(data))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensor(Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", c_void_p))


class DLManagedTensorVersioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class Attribute(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("text", c_char_p),
    )


class NamedTensor(Structure):
    _fields_ = (("name", c_char_p), ("tensor", DLTensor))


class Call(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("op", c_char_p),
        ("attributes", POINTER(Attribute)),
        ("attribute_count", c_size_t),
        ("inputs", POINTER(NamedTensor)),
        ("input_count", c_size_t),
        ("outputs", POINTER(NamedTensor)),
        ("output_count", c_size_t),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
        ("message", c_void_p),
        ("message_capacity", c_size_t),
    )


RunFunction = CFUNCTYPE(c_int32, POINTER(Call))
WorkspaceFunction = CFUNCTYPE(c_size_t, POINTER(Call))
Loader = CFUNCTYPE(c_void_p, c_char_p, c_char_p, c_void_p, c_size_t)


class Operator(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("id", c_char_p),
        ("dtypes", c_uint32),
        ("alignment", c_uint32),
        ("promises", c_uint32),
        ("run", RunFunction),
        ("workspace_bytes", WorkspaceFunction),
        ("grade", c_char_p),
        ("features", c_char_p),
    )


class Plugin(Structure):
    _fields_ = (
        ("abi_version", c_uint32),
        ("target", c_uint32),
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("operators", POINTER(POINTER(Operator))),
        ("operator_count", c_size_t),
        ("version", c_char_p),
        ("programs", POINTER(Operator)),
    )
