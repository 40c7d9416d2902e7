"""Tables for the keys of pushes, and for the windows that a shared label serves."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0004", "0003"


def upgrade() -> None:
    op.create_table(
        "push_keys",
        sa.Column(
            "monitor_id", sa.BigInteger, sa.ForeignKey("monitors.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("arrived", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("push_keys_by_time", "push_keys", ["monitor_id", "arrived"])
    op.create_table(
        "join_keys",
        sa.Column("monitor_id", sa.BigInteger, primary_key=True),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("window", sa.BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
