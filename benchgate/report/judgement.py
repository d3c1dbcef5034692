"""The verdict that was reached on a run, kept with it as its readers were shown it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from benchgate.verdicts.views.page import Page

if TYPE_CHECKING:
    from benchgate.store import Store

ARTIFACT = "verdict.json"


class Judgement(BaseModel):
    verdict: Literal["pass", "fail", "inconclusive"]
    # Worst first.
    pages: list[Page]

    def save(self, store: Store, run_id: str) -> None:
        store.put_artifact(run_id, ARTIFACT, self.model_dump_json().encode())

    @classmethod
    def load(cls, store: Store, run_id: str) -> Judgement | None:
        if ARTIFACT not in store.artifacts(run_id):
            return None
        return cls.model_validate_json(store.artifact(run_id, ARTIFACT))
