"""Guards check a request's browser settings, target and content before any budget is charged."""
