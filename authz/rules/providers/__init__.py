"""Who serves a capability, at what price, and whether they are up."""
