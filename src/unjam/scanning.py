"""Turns what the systems see in a store into a report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Self

from unjam.catalogue import kinds
from unjam.clock import utcnow
from unjam.errors import NothingFound, UnjamError
from unjam.registry import systems_for
from unjam.report import Finding, Job, Report, SourceReport, merged, worst_first
from unjam.settings.source import Source
from unjam.system import Examination, Look, System, say_nothing
from unjam.text import counted, excerpt, listed

SOURCES_AT_ONCE = 16


class Session:
    """One source and its systems, kept from a scan to its repairs or from round to round. Not thread-safe."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._systems: dict[str, System] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for system in self._systems.values():
            system.close()

    @property
    def systems(self) -> dict[str, System]:
        self._systems = self._systems or systems_for(self.source)
        return self._systems

    def scan(self, progress: Callable[[str], None] = say_nothing, *, watching: bool = False) -> Report:
        """Never raises: what went wrong is the source's `error`."""
        seen: dict[str, Examination] = {}
        absences: list[str] = []
        try:
            for name, system in self.systems.items():
                try:
                    seen[name] = system.examine(Look(progress=progress, watching=watching, earlier=seen))
                except NothingFound as absence:
                    absences.append(str(absence))
        except UnjamError as error:
            return unchecked(self.source, str(error))
        except Exception as error:  # A fault in unjam must not hide the other sources, or end a watcher.
            return unchecked(self.source, f"unjam failed on this store: {type(error).__name__}: {excerpt(str(error))}")
        if seen:
            return report_on(self.source, list(seen.values()))
        if not self.source.expect:
            return unchecked(self.source, "; ".join(absences), is_empty=True)
        return report_on(self.source, [Examination(now=utcnow(), checked=(), not_checked=absences)])


def scan_sources(sources: Sequence[Source], progress: Callable[[str], None] = say_nothing) -> Report:
    """Side by side, so that several silent servers cost one timeout. The threads are daemons for Ctrl-C's sake."""
    done: SimpleQueue[Report] = SimpleQueue()
    turns = Semaphore(SOURCES_AT_ONCE)

    def scan_one(source: Source) -> None:
        with turns, Session(source) as session:
            done.put(session.scan(lambda activity: progress(f"{source.name}: {activity}")))

    for source in sources:
        Thread(target=scan_one, args=(source,), daemon=True).start()
    by_name = {report.sources[0].name: report for report in (done.get() for _ in sources)}
    return merged(by_name[source.name] for source in sources)


def unchecked(source: Source, error: str, *, is_empty: bool = False) -> Report:
    result = SourceReport(name=source.name, url=source.shown_url, error=error, is_empty=is_empty)
    return Report(scanned_at=utcnow(), sources=(result,))


def report_on(source: Source, seen: Sequence[Examination]) -> Report:
    jobs = {job.key: job for examination in seen for job in examination.jobs}
    findings = [finding for examination in seen for finding in examination.findings]
    is_partial = any(examination.is_partial for examination in seen)
    for job, finding in () if is_partial else unmet_expectations(source, jobs.values()):
        jobs[job.key] = job
        findings.append(finding)

    shown = [finding for finding in findings if not any(rule.matches(finding) for rule in source.ignore)]
    causes = {None, *(finding.id for finding in shown)}
    ordered = worst_first(f if f.caused_by in causes else replace(f, caused_by=None) for f in shown)
    not_checked = [note for examination in seen for note in examination.not_checked]
    if is_partial and (unseen := sorted(set(source.expect) - {job.name for job in jobs.values()})):
        not_checked.append(f"Jobs that must exist, and may be among the schedules not read: {listed(unseen)}.")
    if hidden := len(findings) - len(shown):
        not_checked.append(f"{counted(hidden, 'finding')} hidden by [[ignore]] in the configuration.")
    result = SourceReport(
        name=source.name,
        url=source.shown_url,
        not_checked=tuple(dict.fromkeys(not_checked)),
        checked=tuple(part for examination in seen for part in examination.checked),
        now=seen[-1].now,
        is_partial=is_partial,
    )
    return Report(
        scanned_at=seen[-1].now,
        sources=(result,),
        jobs=with_statuses(jobs.values(), ordered),
        findings=ordered,
        offers=tuple(offer for examination in seen for offer in examination.offers),
    )


def unmet_expectations(source: Source, jobs: Iterable[Job]) -> Iterator[tuple[Job, Finding]]:
    present = {job.name for job in jobs}
    for name in dict.fromkeys(source.expect):
        if name not in present:
            finding = Finding(
                kind="missing-schedule",
                severity="critical",
                source=source.name,
                job=name,
                job_key=name,
                summary=f"{name} must exist and has no schedule",
                details=("The configuration lists it under `expect`, and the store has no schedule of that name.",),
                evidence={"known_from": "configuration"},
                next_step="Restart the application that registers it, or take it out of `expect` if it is retired.",
            )
            yield Job(source=source.name, name=name, key=name, status="missing", missed_runs=None), finding


def with_statuses(jobs: Iterable[Job], findings: Sequence[Finding]) -> tuple[Job, ...]:
    """Each job takes its status from the first loud finding about it; having stopped outranks failing."""
    verdicts = [(f.job_key, status) for f in findings if f.is_loud and (status := kinds()[f.kind].status)]
    verdicts.sort(key=lambda verdict: verdict[1] == "failing")
    statuses = dict(reversed(verdicts))
    judged = (replace(job, status=statuses[job.key]) if job.key in statuses else job for job in jobs)
    return tuple(sorted(judged, key=lambda job: (job.queue or "", job.name)))
