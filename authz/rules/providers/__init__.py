"""Which providers serve a capability, what they charge, and whether they are healthy."""
