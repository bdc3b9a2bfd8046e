"""What travels on the wire: protobuf messages, headers, ASGI, and a guarded HTTP request."""
