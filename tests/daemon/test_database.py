"""The schema and the locks, on SQLite and on PostgreSQL."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from monitor import InputError
from monitor.store.tables import metadata


def test_the_migration_gives_the_schema_that_the_code_uses(stored):
    stored.run()
    assert stored.query(lambda c, _: compare_metadata(MigrationContext.configure(c), metadata)) == []


def test_a_database_from_a_newer_release_is_refused(stored):
    stored.run().query(lambda c, _: c.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(InputError, match="newer release"):
        stored.run()


def test_one_process_has_a_monitor_at_a_time(stored):
    with stored.daemon() as first, stored.daemon() as second:
        with first.db.exclusive("a") as held, second.db.exclusive("a") as refused:
            assert (held is not None, refused) == (True, None)
            with second.db.exclusive("b") as other:
                assert other is not None
        with second.db.exclusive("a") as released:
            assert released is not None
