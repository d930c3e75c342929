"""The Python side of conformance: the ONNX importer, and the adapters that conformance-run starts."""
