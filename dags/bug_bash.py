"""The Airflow DAG that sweeps a release's candidate for failures."""

from benchgate_airflow.releases.bug_bash import bug_bash_dag

dag = bug_bash_dag()
