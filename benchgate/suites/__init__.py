"""Suites: reading them, and expanding them into the cases of a job."""

from benchgate.suites.planning import Plan, Selection, plan_suites
from benchgate.suites.schema import DEFAULT_SUITE, Suite, builtin_suites, load_suite

__all__ = ["DEFAULT_SUITE", "Plan", "Selection", "Suite", "builtin_suites", "load_suite", "plan_suites"]
