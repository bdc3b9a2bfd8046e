"""Each load starts its own servers, runs for a few seconds, and yields its rows of the table."""
