"""Declares the schema. A change here needs a migration. Times are seconds since the epoch."""

# Importing a module adds its tables to `metadata`.
from roost.store.tables import chats, cluster, features, memory, people, search, work

__all__ = ["chats", "cluster", "features", "memory", "people", "search", "work"]

REVISION = "0008"
