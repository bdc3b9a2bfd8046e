"""The Authority, which connects the rules to the store, the clock and the watched files."""
