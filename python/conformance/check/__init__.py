"""`conformance.check`, in the caller's process."""
