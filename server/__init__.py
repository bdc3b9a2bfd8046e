"""The server and the command line. It is installed as `authz_server`, and is not public API."""
