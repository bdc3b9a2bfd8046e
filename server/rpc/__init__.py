"""The gRPC port: our own services, Envoy's, health and reflection."""
