"""The Airflow DAG that builds the images to measure in."""

from benchgate_airflow.images import build_images_dag

dag = build_images_dag()
