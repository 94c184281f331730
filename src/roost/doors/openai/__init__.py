"""Serves OpenAI's two formats, in which a model is an agent."""
