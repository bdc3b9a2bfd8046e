"""What size costs: `python -m benchmarks.scale --help`."""
