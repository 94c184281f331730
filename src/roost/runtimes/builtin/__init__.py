"""The built-in tool loop."""
