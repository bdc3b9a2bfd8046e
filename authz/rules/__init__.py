"""Every decision, as pure functions. Nothing here does I/O, reads a clock or knows protobuf."""
