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

Labels = Sequence[str | None]
SOURCE, JOB = ["source"], ["source", "queue", "job_name"]  # Prometheus keeps `job` for the scrape's own name.


@dataclass(eq=False)
class MetricsCollector(Collector):
    watcher: Watcher
    sources: Sequence[SourceView]

    def collect(self) -> Iterator[Metric]:
        yield from metrics_of_sources(self.sources)
        yield from metrics_of_jobs(self.sources)
        unsent = sum(sender.unsent for sender in self.watcher.senders if sender.failures)
        yield gauge("alerts_undelivered", "Alerts that wait for a destination that has failed.", [], [([], unsent)])


def metrics_of_sources(sources: Sequence[SourceView]) -> Iterator[Metric]:
    is_up = (([each.name], each.trouble is None) for each in sources)
    yield gauge("source_up", "Whether the last scan is recent and found jobs or queues.", SOURCE, is_up)
    ages = (([each.name], (each.clock - each.view.at).total_seconds()) for each in sources if each.view.at)
    yield gauge("source_scan_age_seconds", "Time since the last scan ended.", SOURCE, ages)
    durations = (([each.name], each.view.took.total_seconds()) for each in sources if each.view.at)
    yield gauge("source_scan_duration_seconds", "How long the last scan took.", SOURCE, durations)
    findings = Counter((f.source, f.kind, f.severity) for each in sources for f in each.view.report.findings)
    yield gauge("findings", "Findings, victims included.", [*SOURCE, "kind", "severity"], findings.items())
    listeners = (
        ([each.name, system], not (hearing.problem or each.is_late) and hearing.is_current(rules.now))
        for each in sources
        for system, rules in each.watch.session.last_rules.items()
        if (hearing := rules.past.record.hearing)
    )
    yield gauge("listener_up", "Whether runs between scans are heard.", [*SOURCE, "scheduler"], listeners)


def metrics_of_jobs(sources: Sequence[SourceView]) -> Iterator[Metric]:
    jobs = [((job.source, job.queue, job.name), job, each.now) for each in sources for job in each.view.report.jobs]
    statuses = Counter((job.source, job.shown_status) for _, job, _ in jobs)
    yield gauge("jobs", "Schedules. A run in progress does not prove one.", [*SOURCE, "status"], statuses.items())
    successes = ((labels, job.last_success.timestamp()) for labels, job, _ in jobs if job.last_success)
    yield gauge("job_last_success_timestamp_seconds", "When the job last succeeded.", JOB, successes)
    delays = ((labels, max((now - (job.overdue_since or now)).total_seconds(), 0)) for labels, job, now in jobs)
    yield gauge("job_overdue_seconds", "Time since the job's first missed run was due, or 0.", JOB, delays)

    records = [record for each in sources for record in recorded_jobs(each)]
    runs = CounterMetricFamily("unjam_job_runs", "Recorded runs that have ended.", labels=[*JOB, "outcome"])
    for series, alike in grouped(records, lambda record: series_of(record[0])).items():
        ever = sum((recorded.ever for _, recorded in alike), NO_RUNS)
        runs.add_metric([*series, "succeeded"], ever.succeeded)
        runs.add_metric([*series, "failed"], ever.failed)
    yield runs
    durations = ((labels, r.last_duration.total_seconds()) for labels, r in records if r.last_duration is not None)
    yield gauge("job_last_duration_seconds", "How long the job's last success took.", JOB, durations)


def recorded_jobs(watched: SourceView) -> Iterator[tuple[Labels, Recorded]]:
    """Yields each job's record with its labels. Plain jobs whose names are not known have an empty name."""
    jobs = watched.view.report.jobs
    yield from (((job.source, job.queue, job.name), job.recorded) for job in jobs if job.recorded.id)
    for rules in watched.watch.session.last_rules.values():
        for plain, recorded in rules.past.record.jobs.items():
            if isinstance(plain, PlainJob):
                yield (watched.name, rules.queue_name(plain.queue), plain.name), recorded


def gauge(name: str, meaning: str, labels: Sequence[str], samples: Iterable[tuple[Labels, float]]) -> Metric:
    """Returns a gauge with the highest value of each series. Two schedules can share a name, but no two series."""
    family = GaugeMetricFamily(f"unjam_{name}", meaning, labels=labels)
    for series, alike in grouped(samples, lambda sample: series_of(sample[0])).items():
        family.add_metric(series, float(max(value for _, value in alike)))
    return family


def series_of(labels: Labels) -> tuple[str, ...]:
    return tuple(printable(label or "") for label in labels)
