"""The shared store: one PostgreSQL database for any number of replicas."""
