"""Each contender starts with the workload's policy loaded, and yields a function that runs load."""
