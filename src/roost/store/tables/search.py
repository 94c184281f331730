"""Declares the search index. Each database builds its own kind from the same rows of words."""

from sqlalchemy import Column, Connection, Table, Text, event

from roost.store.tables.base import Serial, metadata, part_of

FTS = "run_words_index"
"""It is a virtual table in SQLite, and an index in PostgreSQL."""
VECTOR = "array_to_tsvector(string_to_array(btrim(words), ' '))"
HAS_DELETED = "search_index_has_deleted"
"""It names the fact that SQLite's index holds words which are only marked as deleted."""

# `words` has each word once, folded, with a space on each side. No database splits or folds it.
run_words = Table(
    "run_words",
    metadata,
    Column("run", Serial, part_of("runs.number"), primary_key=True, autoincrement=False),
    Column("words", Text, nullable=False),
)

title_words = Table(
    "title_words",
    metadata,
    Column("session_id", part_of("sessions.id"), primary_key=True),
    Column("words", Text, nullable=False),
)

_STATEMENTS = {
    "sqlite": [
        f"""CREATE VIRTUAL TABLE {FTS} USING fts5(
            words, content=run_words, content_rowid=run, detail=none, columnsize=0,
            tokenize="ascii tokenchars '_'")""",
        f"""CREATE TRIGGER run_words_added AFTER INSERT ON run_words BEGIN
            INSERT INTO {FTS}(rowid, words) VALUES (new.run, new.words);
        END""",
        f"""CREATE TRIGGER run_words_deleted AFTER DELETE ON run_words BEGIN
            INSERT INTO {FTS}({FTS}, rowid, words) VALUES ('delete', old.run, old.words);
            DELETE FROM facts WHERE name = '{HAS_DELETED}';
            INSERT INTO facts VALUES ('{HAS_DELETED}', '');
        END""",
    ],
    # Every search reads the whole list of pending rows, so it is kept short.
    "postgresql": [
        f"CREATE INDEX {FTS} ON run_words USING gin ({VECTOR}) WITH (gin_pending_list_limit = 256)"
    ],
}


@event.listens_for(run_words, "after_create")
def create_index(_: object, connection: Connection, **options: object) -> None:
    for statement in _STATEMENTS[connection.dialect.name]:
        connection.exec_driver_sql(statement)
