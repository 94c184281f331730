"""Shows the work in a session's clone, and takes it into the repository or discards it."""
