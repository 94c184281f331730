"""The tools of the built-in loop."""
