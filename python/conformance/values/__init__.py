"""The verdict on a kernel's values, against a reference that is written in PyTorch."""
