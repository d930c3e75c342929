"""Judges solutions in tasks of Ray: python with_ray.py TASK SOLUTION..."""

import sys
from pathlib import Path

import conformance
import ray

task, *solutions = map(Path, sys.argv[1:])
# This starts a cluster on this machine. To use your own, give its address.
ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
judge = ray.remote(conformance.judge)
verdicts = ray.get([judge.remote(task.read_text(), own.read_text()) for own in solutions])
for solution, verdict in zip(solutions, verdicts, strict=True):
    print(f"{solution}: {verdict.as_text()}")
