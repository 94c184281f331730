"""The relay between coding agents and model providers, and the metering of model calls."""
