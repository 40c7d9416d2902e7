"""Alembic's entry point. `Database.upgrade` passes a connection with its transaction begun."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
