"""Finds what people and agents said, with the database's own full-text index."""
