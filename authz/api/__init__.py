"""The methods that the Authority and both clients share, with their signatures and help."""
