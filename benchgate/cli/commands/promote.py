from typing import Annotated

import typer

from benchgate.cli.output import JsonFlag, print_json


def command(
    run: Annotated[str, typer.Argument(help="A stored run's id or name, or `latest`.")],
    as_json: JsonFlag = False,
) -> None:
    """Let a run feed history, as scheduled runs do."""
    from benchgate.store import Store

    with Store.open() as store:
        run_id = store.header(run).id
        store.promote(run_id)
    if as_json:
        print_json({"run": run_id, "in_history": True})
    else:
        print(f"Run {run_id} feeds history.")
