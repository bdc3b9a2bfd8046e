"""Measures how speed and memory change with size: `python -m benchmarks.scale --help`."""
