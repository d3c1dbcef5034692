"""A release: freeze, bug bash and sign-off, as plain functions that the command line and the DAGs call."""
