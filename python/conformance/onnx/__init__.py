"""Cases from ONNX models and node tests, and ONNX Runtime as an implementation."""
