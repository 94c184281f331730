"""Makes the clones that sessions work in, and carries their work back to the repository."""
