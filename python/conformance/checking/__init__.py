"""`conformance.check`: cases from an example, and a run of conformance-run over them."""
