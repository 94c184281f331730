"""`roost attach`: the shared terminal."""
