import json
import os
import subprocess
import sys

import psycopg
import pytest

from tests.support.compose import ROOT
from tests.support.postgres import programs
from tests.support.sshd import Relay

# Writes as a worker's supervisor does. For one line, the database is out of reach.
WORKER = """
import json, os, sys, structlog
from airflow.sdk.log import init_log_file, load_remote_log_handler, logging_processors, mask_secret

def logger(path):
    file = structlog.BytesLogger(init_log_file(path).open("ab"))
    return structlog.wrap_logger(file, processors=logging_processors(json_output=True)).bind()

own = "dag_id=d/task_id=t/attempt=1.log"
mask_secret("a-password-7c1")
reachable, os.environ["BENCHGATE_LOG_DB"] = os.environ["BENCHGATE_LOG_DB"], sys.argv[1]
logger(own).info("first")
os.environ["BENCHGATE_LOG_DB"] = reachable
logger(own + ".trigger.5.log").info("deferred")
logger(own).info("a-password-7c1 100% \\x00")
logger("dag_id=d/task_id=t/attempt=10.log").info("another try")
logger("dag_processor/d.py.log").info("parsed")
print(json.dumps(load_remote_log_handler().read(own, None)[1]))
"""


@pytest.fixture(scope="module")
def url_of(postgres):
    passwords = {"AIRFLOW_DB_PASSWORD": "one", "BENCHGATE_DB_PASSWORD": "two"}
    for _ in range(2):
        command = [programs() / "psql", "--quiet", "--file", ROOT / "deploy/databases.sql", postgres.url()]
        subprocess.run(command, env=os.environ | passwords, check=True)
    return lambda database, port=postgres.port: f"postgresql://benchgate:two@127.0.0.1:{port}/{database}"


@pytest.mark.postgres
def test_workers_cannot_open_airflows_database(url_of):
    psycopg.connect(url_of("benchgate")).close()
    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        psycopg.connect(url_of("airflow"))


@pytest.mark.postgres
def test_lines_are_stored_masked_and_in_order_across_an_outage(url_of, postgres, tmp_path):
    env = {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS": "benchgate_airflow.task_logs.LOGGING_CONFIG",
        "BENCHGATE_LOG_DB": url_of("tasks"),
    }
    with Relay(postgres.port) as relay:
        relay.cut()
        command = [sys.executable, "-c", WORKER, url_of("tasks", relay.port)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "task logs are not being stored" in done.stderr
    logs = json.loads(done.stdout.splitlines()[-1])
    events = [[json.loads(line)["event"] for line in log.splitlines()] for log in logs]
    assert events == [["first", "*** 100% \x00"], ["deferred"]]
    with psycopg.connect(url_of("tasks")) as connection:
        assert connection.execute("SELECT count(*) FROM task_logs").fetchone() == (4,)
