"""Where child processes start and end."""
