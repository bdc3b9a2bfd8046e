"""Programs that run in a process where `authz` is a release, and print their result as JSON.

They import only the public API, the command line's `main`, and each other.
"""
