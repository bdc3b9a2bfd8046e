"""Brokers: what a manifest asks for, what its user granted, and what its roles may do."""
