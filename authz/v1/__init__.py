"""Messages and stubs generated from `protos/authz/v1` by `make protos`."""
