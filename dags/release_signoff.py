"""The Airflow DAG that compares a release with its baseline and asks its approvers."""

from benchgate_airflow.releases.signoff import release_signoff_dag

dag = release_signoff_dag()
