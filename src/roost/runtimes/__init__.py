"""What performs a run."""
