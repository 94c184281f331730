"""Holds what every chat service shares. A service's own folder has only its `Channel`."""
