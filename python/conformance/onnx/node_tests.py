"""ONNX keeps its node tests as code. This writes those of our operators as test folders."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from conformance.onnx.operators import find_by_type


def write_node_tests(out: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Other operators' tests overflow on purpose.
        tests = collect_testcases(None)
    for test in tests:
        first, *others = test.model.graph.node
        if others or find_by_type(first.domain, first.op_type) is None:
            continue
        for number, data_set in enumerate(test.data_sets):
            folder = out / test.name / f"test_data_set_{number}"
            folder.mkdir(parents=True)
            for kind, values in zip(("input", "output"), data_set, strict=True):
                for i, value in enumerate(values):
                    is_tensor = isinstance(value, onnx.TensorProto)
                    tensor = value if is_tensor else onnx.numpy_helper.from_array(np.asarray(value))
                    onnx.save_tensor(tensor, folder / f"{kind}_{i}.pb")
        onnx.save(test.model, out / test.name / "model.onnx")
