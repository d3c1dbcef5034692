"""A fleet whose jobs are answered from a script, to put faults before the real store and judgement."""

import random

from benchgate.experiments.engine import next_jobs
from benchgate.release import freezing
from benchgate.release.approval import signing
from benchgate.release.approval.status import status
from benchgate.release.model import WaiverRequest
from benchgate.release.policies import Staging
from benchgate_runner.protocol import Device, Fault, Measured, Metric, Started
from tests.support.logs import COMPLETE, log_of
from tests.support.release import Project, day

NOT_STARTED = {"lost": "connection refused", "failed": "the driver does not work"}


class ScriptedFleet:
    """`script(host, device, stack, case)` gives a launch's time or status, or None for 100 µs.

    `trouble(host, stack)` gives `lost`, `failed`, `fault` or nothing for a job, and `versions` its versions.
    `detail` is asked like `script`, for a launch's detail.
    `uuids(host, stack)` gives the GPUs that a job sees, in their order. `models` gives their model by host.
    """

    def __init__(self, store, folder, *, hosts=3, gpus=2, coverage="all", candidate_side=None, **fields):
        self.store, self.random = store, random.Random(1)
        self.script = self.trouble = lambda *_: None
        self.versions = self.system = lambda *_: {}
        # Further metrics of a launch, given its time.
        self.metrics = lambda _: ()
        self.detail = lambda *_: {}
        self.uuids = lambda host, _: [f"{host}-{n}" for n in range(gpus)]
        self.jobs, self.attempts, self.models = [], 0, {}
        self.project = Project(folder, hosts=(), **fields)
        self.project.fields["candidate"] = candidate_side or self.project.fields["candidate"]
        self.project.hosts = {f"h{n}": {"connection": f"h{n}"} for n in range(hosts)}
        self.project.write("suite.yaml", {"name": "kernels", "plugins": ["plugin.py"], "launches": 4})
        self.freeze(groups={"all": {"suites": ["suite.yaml"], "coverage": coverage}})

    def freeze(self, **fields):
        self.project.update(**fields)
        self.name = freezing.register(self.store, self.project.path, "user1")
        return freezing.freeze(self.store, self.name, "user1")

    def run(self, stage="sign_off"):
        """Returns the status; `jobs` then holds this attempt's (host, stack, cases, launches)."""
        self.attempts, self.jobs = self.attempts + 1, []
        while jobs := self.next_jobs(stage, f"attempt {self.attempts}"):
            assert len({job.host for job in jobs}) == len(jobs)
            assert len(self.jobs) < 1000
            for job in jobs:
                self.answer(job)
        return self.status()

    def next_jobs(self, stage, attempt):
        return next_jobs(self.store, Staging(self.store, self.name, stage, attempt))

    def status(self):
        return status(self.store, self.name)

    def waive(self, user="user1", **fields):
        request = WaiverRequest(**{"cases": ["scale"], "reason": "known", "expires": day(5)} | fields)
        return signing.add_waiver(self.store, self.name, request, user)

    def decide(self, user="user1", approved=True, evidence_hash=None, comment=""):
        seen = evidence_hash or self.status().evidence_hash
        answer = signing.Answer(user, "account", approved, seen, comment)
        return signing.decide(self.store, self.name, answer)

    def reject(self, user="user1", comment="too risky"):
        return self.decide(user, approved=False, comment=comment)

    def answer(self, job, digest=None):
        run = self.store.load_run(job.run_id)
        stack = run.tags.get("candidate") or run.tags["baseline"]
        self.jobs.append((job.host, stack, [case.name for case in job.job.cases], len(job.job.launches)))
        trouble = self.trouble(job.host, stack)
        if trouble in NOT_STARTED:
            self.store.close_job(job.id, trouble, NOT_STARTED[trouble])
            return
        uuids, model = self.uuids(job.host, stack), self.models.get(job.host, "Test GPU")
        devices = tuple(Device(f"gpu{n}", "gpu", model, uuid) for n, uuid in enumerate(uuids))
        events = [Started(devices, self.versions(job.host, stack), self.system(job.host, stack), {})]
        events += [Fault("gpu0", "Xid 79")] * (trouble == "fault")
        for position, case in enumerate(job.job.cases):
            for device in devices:
                events += self.launches(job, position, device.name, (job.host, device.name, stack, case.name))
        digest = digest or run.hosts[job.host].image.partition("@")[2]
        self.store.record(job.id, log_of(*events, COMPLETE), image_digest=digest)

    def launches(self, job, position, device, question):
        for launch in job.job.launches:
            answer = self.script(*question) or 100
            if isinstance(answer, str):
                kind, _, reason = answer.partition(": ")
                yield Measured(
                    position, device, launch, kind, reason or f"bad address {self.random.getrandbits(40):#x}"
                )
                return
            metric = Metric("time", "us", "lower", answer * self.random.gauss(1, 0.002))
            metrics, detail = (metric, *self.metrics(answer)), self.detail(*question)
            yield Measured(position, device, launch, "ok", metrics=metrics, timer="cupti", detail=detail)


def when(answer, **conditions):
    """A script that gives `answer` where host, device, stack and case are as said."""

    def script(host, device, stack, case):
        actual = {"host": host, "device": device, "stack": stack, "case": case}
        return answer if all(actual[name] == value for name, value in conditions.items()) else None

    return script
