"""The front doors, each a thin translation onto one Authority. Not public API."""
