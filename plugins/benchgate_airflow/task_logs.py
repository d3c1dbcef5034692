"""Task logs in PostgreSQL, line by line as they are written, so that they outlive their worker.

Airflow finds this through `[logging] logging_config_class = benchgate_airflow.task_logs.LOGGING_CONFIG`.
"""

import collections
import json
import os
import sys
import threading
from itertools import groupby
from typing import Any

import psycopg
from airflow.config_templates.airflow_local_settings import DEFAULT_LOGGING_CONFIG
from airflow.sdk.log import relative_path_from_logger
from structlog.typing import EventDict, Processor

# While the database is away, this many of the newest lines wait for it.
BACKLOG_LINES = 10_000
CONNECT_LIMIT_S = 5


class DatabaseLogs:
    """Airflow's `RemoteLogIO` over the table `task_logs` of the database BENCHGATE_LOG_DB."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._connection: psycopg.Connection | None = None
        self._backlog: collections.deque[tuple[str, str]] = collections.deque(maxlen=BACKLOG_LINES)
        self._writing = threading.RLock()

    @property
    def processors(self) -> tuple[Processor, ...]:
        return (self._keep,)

    def upload(self, path: object, ti: object = None) -> None:
        self._flush()

    def read(self, relative_path: str, ti: object) -> tuple[list[str], list[str]]:
        """A task's own log, and those of its triggers, whose paths extend it."""
        query = "SELECT path, line FROM task_logs WHERE starts_with(path, %s) ORDER BY path, number"
        with _connect() as connection:
            rows = connection.execute(query, [relative_path]).fetchall()
        logs = ["\n".join(line for _, line in lines) for _, lines in groupby(rows, lambda row: row[0])]
        return ["the database of task logs"], logs

    def _keep(self, logger: Any, _method: str, event: EventDict) -> EventDict:
        """Airflow has masked its secrets by now."""
        path = str(relative_path_from_logger(logger))
        # The DAG processor's logs come this way too.
        if path.startswith("dag_id="):
            with self._writing:
                self._backlog.append((path, json.dumps(event, default=str)))
                self._flush()
        return event

    def _flush(self) -> None:
        with self._writing:
            try:
                while self._backlog:
                    if self._connection is None or self._connection.closed:
                        self._connection = _connect()
                    insert = "INSERT INTO task_logs (path, line) VALUES (%s, %s)"
                    self._connection.execute(insert, self._backlog[0])
                    self._backlog.popleft()
            except psycopg.Error as error:
                # A log must never fail its task, nor log about itself.
                print(f"task logs are not being stored: {error}", file=sys.stderr)


def _connect() -> psycopg.Connection:
    return psycopg.connect(os.environ["BENCHGATE_LOG_DB"], autocommit=True, connect_timeout=CONNECT_LIMIT_S)


LOGGING_CONFIG = DEFAULT_LOGGING_CONFIG
REMOTE_TASK_LOG = DatabaseLogs()
