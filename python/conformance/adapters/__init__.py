"""A file for each library that `--impl` knows by name."""
