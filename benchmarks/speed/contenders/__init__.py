"""Each contender starts up with the workload's facts, and yields a way to run it."""
