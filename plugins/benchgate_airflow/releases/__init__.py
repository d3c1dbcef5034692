"""The DAGs of a release: the freeze, the bug bash and the sign-off."""
