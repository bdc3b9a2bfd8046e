"""Programs that ask the questions through each server's own Python client.

Each runs in a process of its own, because Cerbos's SDK has a separate virtual environment.
"""
