"""Named workloads, timed beside their peers: `python -m benchmarks --help`."""
