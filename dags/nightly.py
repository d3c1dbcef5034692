"""The nightly Airflow DAG."""

from benchgate_airflow.nightly import nightly_dag

dag = nightly_dag()
