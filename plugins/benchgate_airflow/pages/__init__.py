"""The pages inside Airflow's UI: server-side HTML with no script, read from the database alone."""
