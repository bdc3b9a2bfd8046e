"""Starts and stops the server: settings, addresses, TLS, and worker processes."""
