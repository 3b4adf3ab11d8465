"""Prometheus metrics. A source that cannot be read keeps its last figures, so that no alert resolves for that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from unjam.base.text import printable
from unjam.board.overview import SourceView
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
        unsent = sum(sender.unsent for sender in self.watcher.senders if sender.failures)
        yield gauge("alerts_undelivered", "Alerts that wait for a destination that has failed.", [], [([], unsent)])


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
