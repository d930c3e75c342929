"""conformance-compare."""
