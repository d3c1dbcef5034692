"""A release's status in words and tables, for every kind of report."""

from collections.abc import Iterator, Sequence

from benchgate import text
from benchgate.grouping import grouped
from benchgate.model.verdicts import KINDS
from benchgate.release.approval.next_steps import next_steps
from benchgate.release.model import HASH_DIGITS, Decision, Finding, Status, Waiver
from benchgate.report.views.page import Page, Table

VERDICTS = {"signed": "pass", "blocked": "fail", "rejected": "fail"}
STATES = {
    "pending": "Pending",
    "blocked": "Blocked",
    "ready": "Ready for approval",
    "rejected": "Rejected",
    "signed": "Signed",
}
IDENTIFIED = {"account": "system account", "login": "Airflow login", None: "not recorded"}
_REMARKS = {
    "beside tree": "May not have measured the commits",
    "doubt": "In doubt, within the ceiling",
    "suspicious": "Suspiciously good",
    "loose": "Checked less strictly than the benchmark asks",
    "thin": "Measured only once",
    "drift": "Outputs that drifted within their check",
    "new": "Not compared",
    "not judged": "Metrics that were not judged",
    "improved": "Improved",
    "plan": "The winning plan changed with this release",
    "unsupported": "Unsupported",
}
_NAMED = 5
_FOLDED = ("improved", "plan", "unsupported", "not judged")


def title(status: Status) -> str:
    candidate = status.evidence.candidate
    return f"Release {status.evidence.release.name}" + (f" {candidate.stack.name}" if candidate else "")


def long_title(status: Status) -> str:
    words, baseline = f"Sign-off of release {status.evidence.release.name}", status.evidence.baseline
    if baseline is None:
        return words
    against = "its baseline" if baseline.name == "baseline" else f"release {baseline.name}"
    return f"{words}: candidate {status.candidate} against {against}"


def rejection(decision: Decision) -> str:
    return f"Rejected by {decision.user}" + (f": “{decision.comment}”" if decision.comment else ".")


def uncounted(status: Status) -> list[str]:
    """Each user's last answer, if that did not count."""
    answers = sorted([*status.decisions, *status.uncounted], key=lambda answer: answer.time)
    return [
        f"{d.user}'s {'approval' if d.approved else 'rejection'} of {text.moment(d.time)}"
        + (f", “{d.comment}”," if d.comment else "")
        + f" did not count: {d.void}."
        for d in {answer.user: answer for answer in answers}.values()
        if d in status.uncounted
    ]


def summary(status: Status) -> str:
    standing = [decision for decision in status.decisions if not decision.void]
    waived = sum(finding.state == "waived" for finding in status.evidence.findings)
    waivers = f", with {text.count(waived, 'finding')} waived" if waived else ""
    awaited = text.some(status.awaited) or "one approval more"
    when = text.moment(standing[-1].time if standing else None)
    return {
        "signed": f"Approved by {text.some(d.user for d in standing)} on {when}{waivers}.",
        "rejected": " ".join(map(rejection, status.rejections)),
        "ready": f"Nothing blocks it{waivers}. Waiting for {awaited}.",
        "pending": "It cannot be approved yet.",
        "blocked": "It cannot be approved.",
    }[status.state] + unjudged(status)


def unjudged(status: Status) -> str:
    """So that a headline does not claim more than was seen. Until the baseline is in, no host is covered."""
    counts = status.evidence.unjudged
    parts = [
        ("Not compared, for lack of a valid baseline", counts.get("new"), "result"),
        ("Not measured, being unsupported", counts.get("unsupported"), "result"),
        ("Not covered", 0 if status.state == "pending" else counts.get("hosts"), "host"),
    ]
    return "".join(f" {why}: {text.count(count, noun)}." for why, count, noun in parts if count)


def headline(status: Status) -> str:
    return f"{title(status)} is {STATES[status.state].lower()}. {summary(status)}"


def culprit(finding: Finding) -> str:
    return ", ".join(filter(None, [f"{finding.blame}'s fault", finding.steadiness]))


def outcome(finding: Finding) -> str:
    if finding.state == "waived":
        return f"waived, no. {', '.join(map(str, finding.waivers))}"
    return "blocks" if finding.blocks else "host left out" if finding.state == "open" else "cleared"


def by_model(findings: list[Finding]) -> dict[str, list[Finding]]:
    return grouped(findings, lambda f: " in ".join(filter(None, [f.model or "Hosts", f.image])))


def scope(waiver: Waiver) -> str:
    return ", ".join(waiver.cases) + ("" if waiver.hosts == ["*"] else f" on {', '.join(waiver.hosts)}")


def limit(waiver: Waiver) -> str:
    slower = waiver.max_slowdown_pct and f"up to {waiver.max_slowdown_pct:g}% slower"
    return " and ".join(str(words) for words in (slower, waiver.failures and "failures") if words)


def waiver_state(waiver: Waiver) -> str:
    return f"withdrawn by {waiver.withdrawn_by}" if waiver.withdrawn_by else waiver.state


def covered(waiver: Waiver, status: Status) -> list[Finding]:
    return [finding for finding in status.evidence.findings if waiver.number in finding.waivers]


def effect(waiver: Waiver, status: Status) -> str:
    """What a waiver in force does now, and what it names in vain."""
    if waiver.state != "in force":
        return ""
    left = [
        f"{f.title} ({why})" for f in status.evidence.findings if (why := f.shortfalls.get(waiver.number))
    ]
    titles = _titles([finding.title for finding in covered(waiver, status)])
    words = f"It covers: {titles}." if titles else "It covers nothing."
    return words + (f" Still open: {_titles(left)}." if left else "")


def _titles(titles: Sequence[str]) -> str:
    return "; ".join([*titles[:_NAMED], *([f"and {len(titles) - _NAMED:,} more"] if titles[_NAMED:] else [])])


def waivers(status: Status) -> Table:
    rows = [
        [
            str(w.number),
            scope(w),
            limit(w),
            w.reason,
            w.author,
            str(w.expires),
            waiver_state(w),
            effect(w, status),
        ]
        for w in status.evidence.waivers
    ]
    return Table("Waivers", ["No.", "Case", "Covers", "Reason", "Author", "Expires", "State", "Effect"], rows)


def approvals(status: Status) -> Table:
    rows, recorded = [], any(decision.identified_by for decision in status.decisions)
    for d in sorted([*status.decisions, *status.uncounted], key=lambda answer: answer.time):
        answer = "not counted: " if d in status.uncounted else "void: " if d.void else ""
        answer += "approved" if d.approved else "rejected"
        how = IDENTIFIED[d.identified_by] if recorded else ""
        note = "; ".join(filter(None, [d.comment, d.void]))
        rows.append(
            [d.user, how, answer, d.candidate, text.moment(d.time), d.evidence_hash[:HASH_DIGITS], note]
        )
    decided = {decision.user for decision in status.decisions if not decision.void}
    rows += [[user, "", "awaited", "", "", "", ""] for user in status.awaited if user not in decided]
    columns = ["Approver", "Identified by", "Decision", "Candidate", "When", "Evidence", "Note"]
    return Table("Approvals", columns, rows)


def checklist(status: Status) -> Table:
    rows = [
        [check.item, f"ticked by {check.user}" if check.user else "open", text.moment(check.time)]
        for check in status.evidence.checklist
    ]
    return Table("Checklist", ["Item", "State", "When"], rows)


def tallies(status: Status) -> Table:
    figures = ["Devices", *(verdict.capitalize() for verdict in KINDS)]
    rows = [
        [tally.model, *(f"{n:,}" if n else "" for n in (tally.devices, *map(tally.verdicts.get, KINDS)))]
        for tally in status.evidence.tallies
    ]
    return Table("Results against the baseline", ["Model", *figures], rows, figures)


def remarks(status: Status) -> Iterator[Table]:
    for kind, name in _REMARKS.items():
        own = (remark for remark in status.evidence.remarks if remark.kind == kind)
        if rows := [[r.case, r.model, r.image, f"{r.results:,}", r.text] for r in own]:
            columns, folded = ["Case", "Model", "Image", "Results", "Note"], kind in _FOLDED
            yield Table(f"{name} ({len(rows):,})", columns, rows, ["Results"], folded)


def stacks(status: Status) -> Table:
    rows, evidence = [], status.evidence
    if evidence.candidate and evidence.baseline:
        sides = evidence.baseline, evidence.candidate.stack
        before, after = ({"name": stack.name, **stack.facts(digests=False)} for stack in sides)
        rows = [[name, before.get(name, ""), after.get(name, "")] for name in after | before]
    return Table("What was frozen", ["What", "Baseline", "Candidate"], rows)


def environment(status: Status) -> Table:
    rows = [[c.name, c.before, c.after, text.some(c.hosts)] for c in status.evidence.environment]
    return Table("Environment changes", ["What", "Baseline", "Candidate", "Hosts"], rows)


def kept(status: Status) -> Table:
    rows = [[f"{k.case} {k.provider}", k.image, k.stack.name] for k in status.evidence.kept]
    return Table(
        "Waived before, and so held against an earlier baseline", ["Case", "Image", "Baseline"], rows
    )


def voided(status: Status) -> Table:
    rows = [
        [c.stack.name, f"{text.moment(c.time)} by {c.frozen_by}", ", ".join(c.stack.images.values())]
        for c in status.voided
    ]
    return Table(
        "Earlier candidates, whose evidence and approvals are void", ["Candidate", "Frozen", "Images"], rows
    )


def edits(status: Status) -> Table:
    rows = [
        [change, edit.candidate, f"{text.moment(edit.time)} by {edit.user}"]
        for edit in status.evidence.edits
        for change in edit.changes
    ]
    return Table("Edited since the freeze", ["Change", "Candidate", "Stored"], rows)


def findings(status: Status, reasons: Sequence[str]) -> Iterator[Table]:
    yield Table("What blocks it", ["Reason"], [[reason] for reason in reasons])
    columns = ["Finding", "Outcome", "Blame", "At worst", "Cause", "To reproduce"]
    for model, own in by_model(status.evidence.findings).items():
        rows = []
        for f in own:
            largest = "" if f.largest_loss_pct is None else f"{f.largest_loss_pct}%"
            rows.append([f.title, outcome(f), culprit(f), largest, f.cause, f.command])
        yield Table(f"Findings: {model}", columns, rows, ["At worst"])


def coverage(status: Status) -> Table:
    rows = []
    for each in status.evidence.coverage:
        absent = text.some(f"{host.host} ({host.note})" for host in each.hosts if host.state != "covered")
        counts = f"{each.count()} of {len(each.hosts)}", str(each.needed)
        rows.append([each.group, each.scope, "met" if each.met else "gap", *counts, absent])
    columns = ["Group", "Suite", "State", "Covered", "Needed", "Not covered"]
    return Table("Coverage", columns, rows, ["Covered", "Needed"])


def as_page(status: Status) -> Page:
    release = status.evidence.release
    tables = [
        *findings(status, status.evidence.blockers),
        *(table(status) for table in (waivers, edits, coverage, tallies)),
        *remarks(status),
        *(table(status) for table in (kept, stacks, environment, voided, checklist, approvals)),
    ]
    notes = [
        *uncounted(status),
        *(f"Next: {step}" for step in next_steps(status)),
        f"Manager {release.manager}. Freeze {release.dates.freeze}, bug bash {release.dates.bug_bash}, "
        f"release {release.dates.release}.",
        f"Evidence {status.evidence_hash}",
    ]
    return Page(title(status), VERDICTS.get(status.state, "inconclusive"), headline(status), tables, notes)


def bug_bash_page(status: Status, problems: list[str]) -> Page:
    tables = list(findings(status, problems))
    words = f"{title(status)} has {text.count(len(status.evidence.findings), 'finding')} after its bug bash."
    return Page("Bug bash", "fail" if problems else "pass", words + unjudged(status), tables)
