"""The parts of `roost init` that look at a repository and write a workflow for it."""
