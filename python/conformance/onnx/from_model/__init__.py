"""`conformance-run --from-model`."""
