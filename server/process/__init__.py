"""Starting and stopping: settings, addresses, TLS, and worker processes."""
