"""Several replicas on one PostgreSQL. Nothing here is imported by a node on SQLite."""
