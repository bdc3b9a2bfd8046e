"""The load generator. h2load cannot vary or verify bodies, and grpcio's client is too slow."""
