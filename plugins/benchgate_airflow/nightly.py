"""The `nightly` DAG: plan, measure each host, report."""

from datetime import timedelta
from typing import Any, get_args

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from benchgate_airflow import form
from benchgate_airflow.images import ASSETS, newest_images
from benchgate_airflow.operators import JobOperator
from benchgate_airflow.tasks import failing_on_bad_input, log, progress, text_field
from benchgate_runner.definition import Level


def nightly_dag(
    dag_id: str = "nightly",
    *,
    suite: str | None = None,
    hosts: str | None = None,
    host_timeout: timedelta = timedelta(hours=12),
    **dag_arguments: Any,
) -> DAG:
    """`suite` and `hosts` are what scheduled runs measure. Other arguments go to Airflow's `DAG`."""
    defaults: dict[str, Any] = {
        "description": "Measure a suite on every host, store the results and write the report.",
        "schedule": "0 2 * * *",
        "catchup": False,
        "tags": {"benchgate"},
    }
    fields = _fields(**form.defaults() | form.filled({"suite": suite, "hosts": hosts}))
    with DAG(dag_id, params=fields, **defaults | dag_arguments) as dag:
        measure = JobOperator.partial(
            task_id="measure",
            map_index_template="{{ task.host }}",
            execution_timeout=host_timeout,
            retries=2,
            retry_delay=timedelta(seconds=10),
        ).expand_kwargs(plan())
        # Only a teardown still runs once someone has marked the run failed.
        measure >> report().as_teardown(on_failure_fail_dagrun=True)
    return dag


@task(inlets=list(ASSETS.values()), retries=0, show_return_value_in_logs=False)
def plan() -> list[dict[str, str]]:
    from benchgate import running
    from benchgate.store import Store

    context = get_current_context()
    scheduled = context["dag_run"].run_type == "scheduled"
    with failing_on_bad_input():
        request = form.request(context["params"], scheduled=scheduled, images=newest_images(context))
        planned = running.plan_run(request)
        run_id = running.new_run_id()
        with Store.open() as store:
            jobs = running.begin_run(store, run_id, planned)
    context["ti"].xcom_push("run_id", run_id)
    log.info(f"run {run_id}", benchgate_run=run_id)
    return [{"run": run_id, "job": job.id, "host": job.host} for job in jobs]


@task
def report() -> None:
    from benchgate.report import write_report
    from benchgate.store import Store
    from benchgate_airflow import jobs

    run_id = get_current_context()["ti"].xcom_pull(task_ids="plan", key="run_id")
    if run_id is None:
        raise AirflowFailException("nothing was planned; the log of `plan` says why")
    with failing_on_bad_input(), Store.open() as store:
        # For tasks that were stopped while no trigger was watching their jobs.
        jobs.stop_unfinished(store, run_id, progress)
        path = write_report(store, run_id)
        problems = store.load_run(run_id).problems()
    log.info(f"Report: {path}", benchgate_report=str(path))
    if problems:
        raise AirflowFailException("; ".join(problems))


def _fields(suite: str | None, hosts: str | None) -> dict[str, Param]:
    def lines(title: str, description: str) -> Param:
        return Param(
            None, type=["null", "array"], items={"type": "string"}, title=title, description=description
        )

    return {
        "suite": text_field("Suite", "A built-in suite or a file. Empty: each host's own, or core.", suite),
        "hosts": text_field("Hosts", "A hosts file. Empty: the machine that Airflow runs on.", hosts),
        "level": text_field("Level", "Empty: the suite's own.", enum=[None, *get_args(Level)]),
        "include": lines("Include", "Only the cases that match, one pattern a line, such as gemm*."),
        "tags": lines("Tags", "Kept with the run, one NAME=VALUE a line."),
        "launches": Param(
            None,
            type=["null", "integer"],
            minimum=1,
            title="Launches",
            description="Fresh processes for each case. Empty: the suite's own.",
        ),
    }
