"""Alembic runs this file, inside the transaction that `migrate` has begun."""

from alembic import context

from benchgate.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
