"""Describes the routes, from their definitions, for the manual and for `/docs` in a browser."""
