"""Incidents, verdicts and the detector's state belong to a monitor, and no longer to a series."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _add(
        "incidents",
        sa.Column("version", sa.Text),
        sa.Column("cause", sa.Text),
        sa.Column("impact", sa.JSON, nullable=False, server_default="{}"),
        sa.Column("symptom", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("symptoms", sa.JSON, nullable=False, server_default="{}"),
    )
    _add(
        "windows",
        sa.Column("unusable", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("selection", sa.Double, nullable=False, server_default="0"),
    )
    _add(
        "monitors",
        sa.Column("stalled_since", TIME),
        sa.Column("longest_stall", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.execute("UPDATE incidents SET version = (SELECT nullif(version, '') FROM series WHERE id = series_id)")
    _name_causes()
    _note_labels_of_alerts()

    _create(
        "progress",
        _key("check", sa.Text),
        _key("labels", sa.Boolean),
        sa.Column("seen", TIME, nullable=False),
        sa.Column("judged", TIME),
    )
    # Nothing recorded which pass a check belongs to. The first poll drops the other.
    for labels in ("true", "false"):
        op.execute(
            f"""INSERT INTO progress
            SELECT monitor_id, "check", {labels}, max(judged_until), max(judged_until)
            FROM verdicts JOIN series ON series.id = series_id GROUP BY monitor_id, "check" """
        )
    op.drop_table("verdicts")
    verdict = sa.Column("verdict", sa.Text, nullable=False)
    _create("verdicts", _key("start", TIME), _key("check", sa.Text), verdict, sqlite_with_rowid=False)
    _create("check_states", _key("check", sa.Text), sa.Column("data", sa.LargeBinary, nullable=False))


def _name_causes() -> None:
    """Faults were told from other incidents by the signals in their evidence."""
    columns = (
        sa.column("id"),
        sa.column("cause"),
        *(sa.column(n, sa.JSON) for n in ("evidence", "culprits", "impact")),
    )
    incidents = sa.table("incidents", *columns)
    for row in op.get_bind().execute(sa.select(incidents)).all():
        if "signals" in row.evidence:
            rise = row.evidence["loss_after"] - row.evidence["loss_before"]
            change = row.culprits[0]["loss_change"] if row.culprits else rise
            values = {"cause": "input" if row.culprits else "outcome", "impact": {"loss_change": change}}
            op.get_bind().execute(incidents.update().where(incidents.c.id == row.id).values(values))


def _note_labels_of_alerts() -> None:
    """An incident's check and severity can now change, so its messages keep those that were announced."""
    outbox = sa.table("outbox", sa.column("id"), sa.column("incident_id"), sa.column("content", sa.JSON))
    incidents = sa.table("incidents", sa.column("id"), sa.column("check"), sa.column("severity"))
    query = sa.select(outbox, incidents.c.check, incidents.c.severity).join(
        incidents, incidents.c.id == outbox.c.incident_id
    )
    for row in op.get_bind().execute(query).all():
        content = {"labels": row.content | {"check": row.check, "severity": row.severity}}
        op.get_bind().execute(outbox.update().where(outbox.c.id == row.id).values(content=content))


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True)


def _create(table: str, *columns: sa.Column[Any], **options: Any) -> None:
    owner = sa.Column(
        "monitor_id", sa.BigInteger, sa.ForeignKey("monitors.id", ondelete="CASCADE"), primary_key=True
    )
    op.create_table(table, owner, *columns, **options)
