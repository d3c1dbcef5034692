"""DAG factories, operators and triggers: the thin Airflow layer over `benchgate`."""
