"""Guards check a request's browser settings, target and content before any budget is charged.

A guard runs once it has a row in `pipeline/stages.py`, and denies with a `Reason` of its own.
"""
