"""The calls that `check` makes of one example."""
