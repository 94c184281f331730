"""Adds the pause and the history of a schedule, and the link from a run to its retries."""

from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("schedules", sa.Column("paused_by", sa.Text()))
    _add_firings()
    _add_retries()


def _add_firings() -> None:
    """Begins each history with the runs that its schedule has started."""
    op.create_table(
        "firings",
        sa.Column(
            "schedule_id",
            sa.Text(),
            sa.ForeignKey("schedules.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("code", sa.Text()),
        sa.Column("started_by", sa.Text()),
    )
    op.create_index("firings_by_schedule", "firings", ["schedule_id", "number"])
    op.execute(
        """
        INSERT INTO firings (schedule_id, at, outcome, run_id)
        SELECT schedules.id, runs.created_at,
            CASE WHEN runs.state = 'completed' THEN 'completed'
                WHEN runs.state IN ('queued', 'running', 'waiting') THEN 'started'
                ELSE 'failed' END,
            runs.id
        FROM runs JOIN schedules ON schedules.id = substr(runs.origin, 10)
        WHERE substr(runs.origin, 1, 8) = 'schedule' AND runs.created_at >= schedules.created_at
        ORDER BY runs.number
        """
    )


def _add_retries() -> None:
    op.add_column("runs", sa.Column("retries", sa.JSON()))
    names = "id", "number", "retry_of"
    runs = sa.table("runs", *map(sa.column, names), sa.column("retries", sa.JSON()))
    query = sa.select(runs.c.retry_of, runs.c.id).where(runs.c.retry_of.is_not(None))
    retries = defaultdict(list)
    for first, again in op.get_bind().execute(query.order_by(runs.c.number)):
        retries[first].append(again)
    for first, ids in retries.items():
        op.get_bind().execute(runs.update().where(runs.c.id == first).values(retries=ids))
