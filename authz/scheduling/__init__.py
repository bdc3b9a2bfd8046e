"""Waiting without holding a thread, and taking turns among tenants."""
