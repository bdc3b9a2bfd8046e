"""Tenants and their tokens."""
