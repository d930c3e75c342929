"""Turns ONNX node-test folders into case files whose expected outputs hold the reference to ONNX's."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from conformance.onnx.operators import OnnxOperator, find_by_type

try:
    import numpy as np
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import numpy_helper

    from conformance.onnx.node_tests import write_node_tests
    from conformance.onnx.reading import (
        FLOATS,
        NotImportableError,
        by_parameter,
        read_attributes,
        with_contract_heads,
    )
except ImportError as missing:
    print(f"import_onnx: {missing}. Install it with: pip install onnx", file=sys.stderr)
    sys.exit(2)

Arrays = dict[str, "np.ndarray[Any, Any]"]

SAFETENSORS_TYPES = {
    "float32": "F32", "float16": "F16", "bfloat16": "BF16", "uint8": "U8", "int32": "I32", "int64": "I64",
}  # fmt: skip


def safetensors_bytes(arrays: Arrays) -> bytes:
    header: dict[str, object] = {}
    data = bytearray()
    for name, array in arrays.items():
        if array.dtype.name not in SAFETENSORS_TYPES:
            raise NotImportableError(f"{name} is {array.dtype.name}, which no contract takes")
        span = [len(data), len(data) + array.nbytes]
        header[name] = {
            "dtype": SAFETENSORS_TYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + bytes(data)


def read_tensors(data_set: Path, kind: str, names: list[str]) -> Arrays:
    return {
        name: numpy_helper.to_array(onnx.load_tensor(str(data_set / f"{kind}_{i}.pb")), str(data_set))
        for i, name in enumerate(names)
    }


def fit_contract(op: OnnxOperator, attributes: dict[str, Any], inputs: Arrays, outputs: Arrays) -> None:
    """Spells out what ONNX leaves to broadcasting, and refuses the types that ONNX alone allows."""
    if "ptrs" in inputs:
        if inputs["ptrs"].flat[:1].any():
            raise NotImportableError("ptrs holds an address of another process")
        return
    first = next(iter(inputs.values()))
    floats = {a.dtype.name for a in (*inputs.values(), *outputs.values()) if a.dtype.name in FLOATS}
    if first.dtype.name not in FLOATS or any(a.dtype.name not in FLOATS for a in outputs.values()):
        raise NotImportableError(f"{op.id} works on {', '.join(FLOATS)} only")
    if len(floats) > 1 and op.id not in ("cast", "linear_attention_gate", "mtp_moe"):
        raise NotImportableError(f"it mixes {' and '.join(sorted(floats))}, and {op.id} has one type")
    if op.id == "rms_norm":
        normalised = first.shape[attributes.get("axis", -1) :]
        scale = inputs["scale"]
        leading = max(scale.ndim - len(normalised), 0)
        if math.prod(scale.shape[:leading]) != 1:
            raise NotImportableError("its scale varies along an axis that is not normalised")
        inputs["scale"] = np.broadcast_to(scale.reshape(scale.shape[leading:]), normalised)


def convert(folder: Path, name: str) -> dict[str, bytes]:
    """The files for one test, by name."""
    model = onnx.load(str(folder / "model.onnx"))
    graph = model.graph
    if len(graph.node) != 1:
        raise NotImportableError(f"it has {len(graph.node)} nodes, not one")
    node = graph.node[0]
    op = find_by_type(node.domain, node.op_type)
    if op is None:
        raise NotImportableError(f"no operator matches {node.domain or 'ai.onnx'} {node.op_type}")
    attributes = with_contract_heads(read_attributes(node, op))
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    fed = [value.name for value in graph.input if value.name not in constants]
    data_sets = sorted(folder.glob("test_data_set_*"))
    if not data_sets:
        raise NotImportableError("it has no test_data_set_N folder")

    # Every token's state is an optional output that changes no other.
    written = node.output[:2] if (node.domain, node.op_type) == ("", "LinearAttention") else node.output

    files: dict[str, bytes] = {}
    cases = []
    for data_set in data_sets:
        case = name if len(data_sets) == 1 else f"{name}_{data_set.name.removeprefix('test_data_set_')}"
        inputs = by_parameter(
            op.inputs, list(node.input), constants | read_tensors(data_set, "input", fed), "input"
        )
        stored = read_tensors(data_set, "output", [value.name for value in graph.output])
        outputs = by_parameter(op.outputs, [n if n in stored else "" for n in written], stored, "output")
        if not inputs or not outputs:
            raise NotImportableError("its node has no input, or gives no output of the graph")
        fit_contract(op, attributes, inputs, outputs)
        file = f"{case}.safetensors"
        files[file] = safetensors_bytes(inputs | {f"expected.{key}": array for key, array in outputs.items()})
        narrow = next(iter(inputs.values())).dtype.name != "float32"
        grade = "storage" if narrow and op.rounds_in_storage_type else "standard"
        reference = f"./{file}"
        cases.append(
            {
                "name": case,
                "tags": ["onnx"],
                "attrs": attributes,
                "inputs": {key: {"file": reference, "key": key} for key in inputs},
                "outputs": [key for key, given in zip(op.outputs, node.output, strict=False) if given],
                "expected": {
                    key: {"file": reference, "key": f"expected.{key}", "grade": grade} for key in outputs
                },
            }
        )
    files[f"{name}.json"] = (json.dumps({"format": 1, "op": op.id, "cases": cases}, indent=2) + "\n").encode()
    return files


def import_all(paths: list[Path], out: Path) -> int:
    """Returns how many tests were imported."""
    imported: dict[str, Path] = {}
    for path in paths:
        start = path.parent if path.name == "model.onnx" else path
        folders = sorted(model.parent for model in start.rglob("model.onnx"))
        if not folders:
            print(
                f"not imported: {path}: {'it holds no model.onnx' if path.exists() else 'it does not exist'}"
            )
        for folder in folders:
            name = folder.resolve().name.lstrip(".")
            try:
                if imported.get(name, folder.resolve()) != folder.resolve():
                    raise NotImportableError(f"{imported[name]} has the same name")
                files = convert(folder, name)
            except (NotImportableError, OSError, DecodeError, ValueError, TypeError, KeyError) as error:
                print(f"not imported: {folder}: {error}")
                continue
            out.mkdir(parents=True, exist_ok=True)
            for file, contents in files.items():
                (out / file).write_bytes(contents)
            imported[name] = folder.resolve()
    return len(imported)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m conformance.import_onnx", description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, metavar="DIR", help="a test's folder, or any above it"
    )
    parser.add_argument(
        "--onnx-tests", action="store_true", help="the node tests of the installed onnx package"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the case files go")
    arguments = parser.parse_args()
    if not arguments.folders and not arguments.onnx_tests:
        parser.error("give a folder or --onnx-tests")
    try:
        with tempfile.TemporaryDirectory() as made:
            if arguments.onnx_tests:
                write_node_tests(Path(made))
            count = import_all(arguments.folders + [Path(made)] * arguments.onnx_tests, arguments.out)
    except OSError as error:
        print(f"import_onnx: {error}", file=sys.stderr)
        return 2
    print(f"imported {count} into {arguments.out}")
    return 0 if count > 0 else 2


if __name__ == "__main__":
    sys.exit(main())
