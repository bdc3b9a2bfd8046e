"""The HTTP port: JSON routes, forward-auth, readiness and metrics."""
