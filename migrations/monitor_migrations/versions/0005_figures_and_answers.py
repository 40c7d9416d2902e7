"""Sums that add up across windows, the history of each segment, and people's answers to incidents."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0005", "0004"


def upgrade() -> None:
    op.add_column("windows", sa.Column("tally", sa.LargeBinary))
    untallied = sa.text("tally IS NULL")
    op.create_index(
        "windows_untallied",
        "windows",
        ["series_id", "start"],
        sqlite_where=untallied,
        postgresql_where=untallied,
    )
    op.add_column("series", sa.Column("overall", sa.LargeBinary))
    op.add_column("incidents", sa.Column("answers", sa.JSON, nullable=False, server_default="[]"))
    op.create_table(
        "segment_windows",
        sa.Column(
            "series_id", sa.BigInteger, sa.ForeignKey("series.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("column", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column("start", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("end", sa.DateTime(timezone=True), nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("labelled", sa.BigInteger, nullable=False),
        sa.Column("loss", sa.Double),
        sa.Column("base_loss", sa.Double),
        sa.Column("metrics", sa.JSON, nullable=False),
        sa.Column("notes", sa.JSON, nullable=False),
        sa.Column("shares", sa.LargeBinary),
        sa.Column("unusable", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("selection", sa.Double, nullable=False, server_default="0"),
        sa.Column("tally", sa.LargeBinary),
    )
    op.create_index("segments_by_start", "segment_windows", ["series_id", "start"])
    # The next poll fills these in for every window that still has its rows.
    op.execute(sa.table("arrivals", sa.column("dirty", sa.Boolean)).update().values(dirty=True))
