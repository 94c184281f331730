"""Ways in. A door translates its protocol to the engine's calls, nothing more."""
