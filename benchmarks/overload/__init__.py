"""Measures how authz behaves under overload: `python -m benchmarks.overload --help`."""
