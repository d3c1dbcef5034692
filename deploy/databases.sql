-- Run by psql at every start of the stack, so each statement may be repeated.
\set ON_ERROR_STOP on
\getenv airflow_password AIRFLOW_DB_PASSWORD
\getenv benchgate_password BENCHGATE_DB_PASSWORD

SELECT format('CREATE ROLE %I LOGIN', name) FROM (VALUES ('airflow'), ('benchgate')) AS wanted (name)
WHERE name NOT IN (SELECT rolname FROM pg_roles) \gexec
ALTER ROLE airflow PASSWORD :'airflow_password';
ALTER ROLE benchgate PASSWORD :'benchgate_password';

-- `tasks` holds what workers write for Airflow: their logs, and Celery's results.
SELECT format('CREATE DATABASE %I OWNER %I', name, owner)
FROM (VALUES ('airflow', 'airflow'), ('benchgate', 'benchgate'), ('tasks', 'benchgate')) AS wanted (name, owner)
WHERE name NOT IN (SELECT datname FROM pg_database) \gexec
REVOKE ALL ON DATABASE airflow, benchgate, tasks FROM PUBLIC;

\connect tasks
SET ROLE benchgate;
CREATE TABLE IF NOT EXISTS task_logs (
    path text COLLATE "C",
    number bigint GENERATED ALWAYS AS IDENTITY,
    written timestamptz NOT NULL DEFAULT now(),
    line text NOT NULL,
    PRIMARY KEY (path, number)
);
