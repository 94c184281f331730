"""The A2A door: a task is a run, and a context is a session."""
