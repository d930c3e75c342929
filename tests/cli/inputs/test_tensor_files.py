"""Tensors saved by NumPy, and safetensors files, as inputs and as expected values."""

import json
import struct

import numpy as np
import pytest

VALUES = np.arange(-12, 12).reshape(2, 3, 4) / 8


def cast_case(tensor, expected=VALUES):
    expected_values = {"output": {"values": expected.tolist()}}
    return {"name": "t", "attrs": {"to": "float32"}, "inputs": {"input": tensor}, "expected": expected_values}


def safetensors(**tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, array) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode() + b"   "
    return struct.pack("<Q", len(text)) + text + data


BFLOAT16 = (VALUES.astype("<f4").view("<u4") >> 16).astype("<u2")


@pytest.mark.parametrize(
    ("array", "stated"),
    [
        (VALUES.astype("<f4"), {}),
        (VALUES.astype("<f2"), {}),
        (VALUES.astype(">f4"), {}),
        (np.asfortranarray(VALUES.astype("<f4")), {}),
        (VALUES, {"dtype": "bf16"}),
        (BFLOAT16.view("V2"), {}),
        (VALUES.astype("<f4").ravel(), {"shape": [2, 3, 4]}),
    ],
)
def test_npy(run, case_file, tmp_path, array, stated):
    (tmp_path / "données").mkdir()
    np.save(tmp_path / "données" / "x.npy", array)
    result = run(case_file(cast_case({"file": "données\\x.npy", **stated}), op="cast"))
    assert result.code == 0, result.out + result.err


def test_safetensors(run, case_file, tmp_path):
    (tmp_path / "d.safetensors").write_bytes(
        safetensors(other=("F32", VALUES.astype("<f4") + 1), input=("BF16", BFLOAT16))
    )
    assert run(case_file(cast_case({"file": "d.safetensors"}), op="cast")).code == 0
    assert (
        run(case_file(cast_case({"file": "d.safetensors", "key": "other"}, VALUES + 1), op="cast")).code == 0
    )
    assert run(case_file(cast_case({"file": "d.safetensors", "key": "other"}), op="cast")).failed_names == {
        "expected"
    }


@pytest.mark.parametrize(
    ("content", "stated", "cause"),
    [
        (None, {}, "No such file"),
        (b"", {}, "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1", {}, "git lfs pull"),
        (safetensors(x=("F32", VALUES.astype("<f4")))[:-1], {}, "cut short"),
        (safetensors(weight=("F32", VALUES.astype("<f4"))), {"key": "wieght"}, 'did you mean "weight"'),
        (safetensors(x=("F32", VALUES.astype("<f4"))), {"shape": [25]}, "its file holds [2, 3, 4]"),
        (safetensors(x=("I32", VALUES.astype("<i4"))), {"dtype": "float32"}, "cannot become float32"),
        (safetensors(x=("I64", np.array([1, 2**40]))), {"dtype": "int32"}, "does not fit int32"),
    ],
    ids=range(8),
)
def test_bad_file_names_place_and_cause(run, case_file, tmp_path, content, stated, cause):
    if content is not None:
        (tmp_path / "x.bin").write_bytes(content)
    result = run(case_file(cast_case({"file": "x.bin", **stated}), op="cast"))
    assert result.code == 2
    assert "cases.json:" in result.err
    assert cause in result.err
