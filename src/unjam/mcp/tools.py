"""The tools. Each docstring is what the agent is told, and each call reads the stores again."""

from collections import Counter
from threading import Lock
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

from unjam.base.clock import format_moment, parse_duration, utcnow
from unjam.base.errors import Refused, UnjamError
from unjam.base.text import listed
from unjam.health.verdict import verdict_on
from unjam.mcp import answers
from unjam.mcp.answers import Answer, Page
from unjam.mcp.bounds import MAX_ITEMS, answer, page, visible
from unjam.mcp.tickets import Tickets
from unjam.model.report import FINDING_FIELDS, Finding, Report, pick, victims_by_cause
from unjam.schedulers.registry import kinds
from unjam.service import planning, showing
from unjam.service.incidents import past_incidents
from unjam.service.repairing import Repairer
from unjam.service.session import Session, scan_sources
from unjam.settings.source import Source
from unjam.state.database import existing_state
from unjam.state.entry import JournalEntry
from unjam.state.journal import open_journal
from unjam.state.process import local_actor
from unjam.watch.orders import ShownFinding, finding_in

AGENT = "agent "  # How the journal's actor begins.

SourceName = Annotated[str | None, Field(description="The name of one of this server's sources. Default: all of them.")]
JobName = Annotated[str | None, Field(description="Only about the job of this name.", max_length=1000)]
Offset = Annotated[int, Field(description="The `next_offset` of the page before.", ge=0, le=1_000_000)]


class Tools:
    def __init__(self, sources: tuple[Source, ...], *, allow_repairs: bool) -> None:
        self.sources, self.allow_repairs = {source.name: source for source in sources}, allow_repairs
        self._tickets, self._one_write_at_a_time = Tickets(), Lock()

    def scan(self, source: SourceName = None, offset: Offset = 0) -> Answer[answers.Scan]:
        """Says which scheduled jobs and queues have stopped, and why: one finding for each cause, worst first."""
        report = scan_sources(self._named(source))
        causes = (
            finding_json(cause) | {"victims": len(own)} for cause, own in victims_by_cause(report.findings)[offset:]
        )
        counts = Counter(job.shown_status for job in report.jobs)
        return answer(answers.Scan, checked(report, jobs_by_status=counts, causes=page(answers.Cause, causes, offset)))

    def jobs(self, source: SourceName = None, offset: Offset = 0) -> Answer[answers.Jobs]:
        """Lists the scheduled jobs with their status and next run, those with a fault first."""
        report = scan_sources(self._named(source))
        jobs = (pick(job, answers.Job.model_fields) for job in sorted(report.jobs, key=lambda j: j.is_healthy)[offset:])
        return answer(answers.Jobs, checked(report, jobs=page(answers.Job, jobs, offset)))

    def show(
        self,
        job_or_finding: Annotated[str, Field(description="A job's name or key, or a finding's id.", max_length=1000)],
        source: SourceName = None,
    ) -> Answer[answers.Shown]:
        """Gives one job or finding in full: evidence, recent runs, errors with stack traces, and what is ahead."""
        shown = showing.show(self._named(source), job_or_finding)
        first = sorted(shown.findings, key=lambda finding: finding is not shown.finding)[: MAX_ITEMS + 1]
        job = shown.detail and shown.detail.to_json()
        return answer(answers.Shown, checked(shown.report, job=job, findings=list(map(finding_json, first))))

    def explain(self, kind: Annotated[str | None, Field(max_length=100)] = None) -> answers.Kinds:
        """Says what a kind of finding means, its healthy look-alike, its repair and its lasting fix, or lists them."""
        chosen = [kinds().named(kind)] if kind else kinds().values()
        return answers.Kinds(
            kinds=[answers.Kind(name=k.name, title=k.title, sections=k.sections if kind else {}) for k in chosen]
        )

    def incidents(
        self,
        source: SourceName = None,
        job: JobName = None,
        since: Annotated[str, Field(description="How far back, such as 12h or 7d.", max_length=20)] = "7d",
        offset: Offset = 0,
    ) -> Answer[Page[answers.Incident]]:
        """Lists what `unjam serve` has seen, open incidents first. With no watcher there are none: use `scan`."""
        addresses, start = self._addresses(source), utcnow() - parse_duration(since)
        reports = past_incidents(offset, offset + MAX_ITEMS + 1, job, start, addresses)
        return answer(Page[answers.Incident], page(answers.Incident, (each.to_json() for each in reports), offset))

    def plan(self, source: SourceName = None, offset: Offset = 0) -> Answer[answers.Plan]:
        """Lists the available repairs, safe ones first, with what each would change and its risk."""
        report = scan_sources(self._named(source))
        planned = planning.plan(report)
        steps = map(self._step, (*planned.steps, *planned.held)[offset:])
        return answer(answers.Plan, checked(report, steps=page(answers.Step, steps, offset)))

    def log(
        self, source: SourceName = None, job: JobName = None, offset: Offset = 0
    ) -> Answer[Page[answers.JournalEntry]]:
        """Lists the journal, newest first: every repair that was made, skipped or refused, and by whom."""
        wanted = {"address": self._addresses(source)} | ({"job": (job,)} if job else {})
        entries = []
        if existing_state():
            with open_journal() as journal:  # That gives the entries of an older state today's addresses.
                entries = journal.latest(offset + MAX_ITEMS + 1, **wanted)[offset:]
        return answer(
            Page[answers.JournalEntry], page(answers.JournalEntry, (entry.to_json() for entry in entries), offset)
        )

    def repair(
        self,
        context: Context,
        ticket: Annotated[str, Field(description="Of a step of `plan`.", max_length=100)],
        accept_risk: Annotated[bool, Field(description="The user has agreed to the step's `stakes`.")] = False,
    ) -> Answer[answers.Done]:
        """Makes one repair that `plan` showed, if a new scan offers exactly that one. Scan again to verify it."""
        shown = self._tickets.redeem(ticket, accepts_risk=accept_risk)
        with self._one_write_at_a_time, open_journal() as journal, Session(self.sources[shown.source]) as session:
            repairer = Repairer(session, journal, actor_of(context))
            report = session.scan()
            fresh, error = finding_in(report, shown.id), report.sources[0].error
            if fresh and fresh.repair and ShownFinding.of(shown).covers(ShownFinding.of(fresh)):
                return done(repairer.apply(fresh))
            gone = f"Its source cannot be checked: {error}." if error else "The finding has gone."
            return done(repairer.skip(shown, "The finding has changed since the plan: plan again." if fresh else gone))

    def undo(
        self, context: Context, entry: Annotated[int, Field(description="An entry's id in `log`.", ge=1, lt=2**31)]
    ) -> Answer[answers.Done]:
        """Puts back what an agent's repair changed, except what the store has changed since."""
        with self._one_write_at_a_time, open_journal() as journal:
            made = journal.entry(entry)
            source = next((s for s in self.sources.values() if made and made.address in s.addresses), None)
            if made is None or source is None:
                raise UnjamError(f"the journal has no entry {entry} for this server's sources")
            if not made.actor.startswith(AGENT):
                raise Refused(f"entry {entry} was not made by an agent, so a person must undo it: unjam undo {entry}")
            with Session(source) as session:
                return done(Repairer(session, journal, actor_of(context)).undo(entry))

    def _named(self, name: str | None) -> list[Source]:
        if name is not None and name not in self.sources:  # It is not repeated, since it may be a URL with a password.
            raise UnjamError(f"this server takes no URL, and its sources are {listed(list(self.sources), MAX_ITEMS)}")
        return list(self.sources.values()) if name is None else [self.sources[name]]

    def _addresses(self, name: str | None) -> tuple[str, ...]:
        return tuple(address for source in self._named(name) for address in source.addresses)

    def _step(self, finding: Finding) -> dict[str, Any]:
        ticket = self._tickets.issue(finding) if self.allow_repairs else None
        repair = pick(finding.repair, ("action", "safety", "change", "stakes"))
        return pick(finding, ("source", "summary")) | repair | {"finding": finding.id, "ticket": ticket}


def checked(report: Report, **more: Any) -> dict[str, Any]:
    """Returns how every answer from a scan begins, so that an empty list is never mistaken for a healthy store."""
    verdict = verdict_on(report)
    sources = [pick(each, answers.Source.model_fields) for each in sorted(report.sources, key=lambda s: not s.error)]
    said = {"verdict": verdict.headline, "is_clear": verdict.tone == "ok"}
    return {"scanned_at": format_moment(report.scanned_at), **said, "sources": sources, **more}


def finding_json(finding: Finding) -> dict[str, Any]:
    return pick(finding, (*FINDING_FIELDS, "details"))


def done(entry: JournalEntry) -> Answer[answers.Done]:
    return answer(answers.Done, {"entry": entry.to_json(), "is_applied": entry.is_applied, "message": entry.message})


def actor_of(context: Context) -> str:
    client = context.session.client_params
    return f"{AGENT}{visible(client.client_info.name)[:40] if client else 'unnamed'}, for {local_actor()}"
