"""Prometheus metrics. A source that cannot be read keeps its last figures, so that no alert resolves for that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from unjam.base.grouping import grouped
from unjam.base.text import printable
from unjam.board.overview import SourceView
from unjam.model.record import PlainJob, Recorded
from unjam.model.recording import NO_RUNS
from unjam.watch.watcher import Watcher

Sample = tuple[Sequence[str | None], float]
SOURCE, JOB = ["source"], ["source", "queue", "job_name"]  # Prometheus keeps `job` for the scrape's own name.


@dataclass(eq=False)
class MetricsCollector(Collector):
    watcher: Watcher
    sources: Sequence[SourceView]

    def collect(self) -> Iterator[Metric]:
        sources = self.sources
        jobs = [((j.source, j.queue, j.name), j, watched.now) for watched in sources for j in watched.view.report.jobs]
        findings = Counter((f.source, f.kind, f.severity) for watched in sources for f in watched.view.report.findings)
        yield gauge(
            "source_up",
            "Whether the last scan read the source, found jobs or queues there, and is recent.",
            SOURCE,
            (([watched.name], watched.trouble is None) for watched in sources),
        )
        yield gauge(
            "source_scan_age_seconds",
            "Time since the last scan ended.",
            SOURCE,
            (([p.name], (p.clock - p.view.at).total_seconds()) for p in sources if p.view.at),
        )
        yield gauge(
            "source_scan_duration_seconds",
            "How long the last scan took.",
            SOURCE,
            (([p.name], p.view.took.total_seconds()) for p in sources if p.view.at),
        )
        yield gauge("findings", "Findings, victims included.", ["source", "kind", "severity"], findings.items())
        statuses = Counter((job.source, job.shown_status) for _, job, _ in jobs)
        yield gauge(
            "jobs",
            "Schedules. One that is running and unproved counts as unproved.",
            ["source", "status"],
            statuses.items(),
        )
        yield gauge(
            "job_last_success_timestamp_seconds",
            "When the job last succeeded.",
            JOB,
            ((labels, job.last_success.timestamp()) for labels, job, _ in jobs if job.last_success),
        )
        yield gauge(
            "job_overdue_seconds",
            "Time since the job's first missed run was due; 0 if it has missed none.",
            JOB,
            ((labels, max((now - (job.overdue_since or now)).total_seconds(), 0)) for labels, job, now in jobs),
        )
        yield from metrics_of_runs([each for watched in sources for each in recorded_jobs(watched)])
        yield gauge(
            "listener_up",
            "Whether runs between scans are heard. No series for a scheduler that tells none.",
            ["source", "scheduler"],
            (
                ([watched.name, system], not (hearing.problem or watched.is_late) and hearing.is_current(rules.now))
                for watched in sources
                for system, rules in watched.watch.session.last_rules.items()
                if (hearing := rules.past.record.hearing)
            ),
        )
        unsent = sum(sender.unsent for sender in self.watcher.senders if sender.failures)
        yield gauge("alerts_undelivered", "Alerts that wait for a destination that has failed.", [], [([], unsent)])


def recorded_jobs(watched: SourceView) -> Iterator[tuple[tuple[str, ...], Recorded]]:
    """Each with its labels. The plain jobs whose names are not known have an empty one."""
    for job in watched.view.report.jobs:
        if job.recorded.id:
            yield (printable(job.source), printable(job.queue or ""), printable(job.name)), job.recorded
    for rules in watched.watch.session.last_rules.values():
        for plain, recorded in rules.past.record.jobs.items():
            if isinstance(plain, PlainJob):
                yield tuple(map(printable, (watched.name, rules.queue_name(plain.queue) or "", plain.name))), recorded


def metrics_of_runs(jobs: Sequence[tuple[tuple[str, ...], Recorded]]) -> Iterator[Metric]:
    runs = CounterMetricFamily("unjam_job_runs", "Recorded runs that have ended.", labels=[*JOB, "outcome"])
    for labels, alike in grouped(jobs, lambda job: job[0]).items():
        ever = sum((recorded.ever for _, recorded in alike), NO_RUNS)
        runs.add_metric([*labels, "succeeded"], ever.succeeded)
        runs.add_metric([*labels, "failed"], ever.failed)
    yield runs
    durations = ((labels, job.last_duration.total_seconds()) for labels, job in jobs if job.last_duration is not None)
    yield gauge("job_last_duration_seconds", "How long the job's last success took.", JOB, durations)


def gauge(name: str, meaning: str, labels: Sequence[str], samples: Iterable[Sample]) -> Metric:
    """Two schedules can share a name, and a series that is given twice would fail the whole scrape."""
    values: dict[tuple[str, ...], float] = {}
    for parts, value in samples:
        series = tuple(printable(part or "") for part in parts)
        values[series] = max(values.get(series, value), value)
    family = GaugeMetricFamily(f"unjam_{name}", meaning, labels=labels)
    for series, value in values.items():
        family.add_metric(series, float(value))
    return family
