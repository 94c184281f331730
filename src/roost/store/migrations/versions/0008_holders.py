"""Keeps in a run's own row which replica holds its session."""

import sqlalchemy as sa
from alembic import op

from roost.core.errors import RoostError

revision = "0008"
down_revision = "0007"
_LISTENING = sa.text(
    """SELECT host(client_addr) FROM pg_stat_activity
    WHERE datname = current_database() AND query = 'LISTEN roost'"""
)


def upgrade() -> None:
    op.add_column("runs", sa.Column("holder", sa.Text()))
    op.add_column("runs", sa.Column("lease", sa.BigInteger()))
    # The first replica to join places every unfinished run anew.
    op.execute("UPDATE runs SET job = NULL WHERE state IN ('queued', 'running', 'waiting')")
    op.execute("UPDATE replicas SET is_serving = false")
    if sa.inspect(op.get_bind()).has_table("procrastinate_jobs"):
        _refuse_if_in_use()
        op.execute("DELETE FROM procrastinate_jobs")


def _refuse_if_in_use() -> None:
    """A replica of an earlier release would not notice the upgrade, and would go on writing."""
    if where := op.get_bind().scalars(_LISTENING).all():
        places = ", ".join(sorted({place or "this machine" for place in where}))
        advice = "Stop all of them, and then start this one."
        raise RoostError(
            f"Replicas of an earlier Roost still run, at {places}. {advice}", "bad_database"
        )
