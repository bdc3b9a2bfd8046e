"""The resolver: what a broker asks for, what its user granted, and what its roles may do."""
