"""Fault injection: runs load that records every reply, injects faults, then audits the store."""
