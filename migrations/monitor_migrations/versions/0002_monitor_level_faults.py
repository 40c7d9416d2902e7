"""Incidents, verdicts and the detector's state belong to a monitor, and no longer to a series."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"


def upgrade() -> None:
    op.add_column("incidents", sa.Column("version", sa.Text))
    op.execute("UPDATE incidents SET version = (SELECT nullif(version, '') FROM series WHERE id = series_id)")
