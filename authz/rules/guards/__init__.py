"""Guards judge what a request carries, before it can cost anything."""
