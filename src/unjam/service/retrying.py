"""Plans a retry: which failed jobs run again, and why they failed. `Repairer.retry` carries it out."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import merge
from itertools import islice
from operator import itemgetter

from unjam.base.clock import from_ms
from unjam.base.errors import Refused
from unjam.base.text import Progress, counted, excerpt, listed, no_progress, non_empty
from unjam.health.queues import HALTS
from unjam.model.facts import Queue
from unjam.model.repair import FailedJob
from unjam.model.report import Finding
from unjam.service.session import Session

JOBS_PER_SECOND = 1000
MAX_IN_A_BATCH = 250
RISK = "Each handler runs again from the beginning, with all its side effects."


@dataclass
class Reason:
    """The chosen jobs that failed in one way."""

    job: str
    error: str
    first: datetime
    last: datetime
    count: int = 0


@dataclass
class Retry:
    """The failed jobs of one queue that are to run again. It becomes one entry of the journal."""

    source: str
    system: str
    queue_key: str
    queue: str | None
    wait: str  # Why they will not start at once, if the scan shows it.
    failed_at: dict[str, int] = field(default_factory=dict, repr=False)  # By id, oldest first.
    reasons: dict[tuple[str, str], Reason] = field(default_factory=dict)
    risks: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)  # By why they cannot be retried.

    def add(self, failed: FailedJob) -> None:
        at, key = from_ms(failed.failed_at), (failed.job, failed.group)
        if key not in self.reasons:
            self.reasons[key] = Reason(failed.job, excerpt(failed.reason) or "No reason was stored", at, at)
        self.reasons[key].count += 1
        self.reasons[key].last = at
        self.failed_at[failed.id] = failed.failed_at
        if failed.risk:
            self.risks[failed.risk] += 1

    @property
    def jobs(self) -> list[str]:
        return list(dict.fromkeys(reason.job for reason in self.reasons.values()))

    @property
    def change(self) -> str:
        return f"Run {counted(len(self.failed_at), 'failed job')} of {listed(self.jobs)} again"

    @property
    def stakes(self) -> str:
        risks = (f"{count:,} of them: {risk}." for risk, count in self.risks.most_common())
        return " ".join(non_empty(RISK, *risks, self.wait))


def plan_retry(
    session: Session,
    *,
    jobs: Sequence[str] = (),
    findings: Sequence[Finding] = (),
    since: timedelta | None = None,
    limit: int | None = None,
    progress: Progress = no_progress,
) -> list[Retry]:
    """Reads the failed jobs that match all that is given, and writes nothing. `limit` keeps the oldest.

    `findings` are from the session's last scan. `jobs` are names or ids.
    """
    for finding in findings:
        if finding.system in session.rules and not session.scheduler(finding.system).can_retry:
            raise Refused(cannot_retry([session.candidates[finding.system].title]))
        if finding.retry_group is None:
            raise Refused(f"{finding.kind} {finding.id} has no failed jobs that are kept and can be retried")
    groups = {(f.system, f.queue_key, f.retry_group) for f in findings}
    queues = {(f.system, f.queue_key or "") for f in findings} or {
        (system, group.queue or "") for system, rules in session.rules.items() for group in rules.facts.failures
    }
    retries = [
        empty_retry(session, system, key) for system, key in sorted(queues) if session.scheduler(system).can_retry
    ]

    def chosen_in(retry: Retry) -> Iterator[tuple[int, FailedJob, Retry]]:
        rules = session.rules[retry.system]
        earliest = None if since is None else rules.now - since
        for failed in session.scheduler(retry.system).failed_jobs(rules, retry.queue_key, earliest):
            is_in_group = not groups or (retry.system, retry.queue_key, failed.group) in groups
            if is_in_group and (not jobs or failed.job in jobs or failed.id in jobs):
                yield failed.failed_at, failed, retry

    count = 0
    for _, failed, retry in merge(*map(chosen_in, retries), key=itemgetter(0)):
        if count == limit:
            break
        if failed.obstacle:
            retry.left_out[failed.obstacle] += 1
        elif failed.id not in retry.failed_at:
            retry.add(failed)
            count += 1
            if count % 1000 == 0:
                progress(f"reading failed jobs, {count:,} so far")
    return [retry for retry in retries if retry.failed_at or retry.left_out]


def cannot_retry(titles: Iterable[str]) -> str:
    return f"unjam cannot retry the jobs of {listed(sorted(set(titles)))}: run them again from the application"


def empty_retry(session: Session, system: str, queue_key: str) -> Retry:
    rules = session.rules[system]
    queue = rules.queues.get(queue_key)
    kind = (queue.stop.kind if queue.stop else "no-worker" * queue.has_no_worker) if isinstance(queue, Queue) else ""
    wait = f"They will wait: the queue {HALTS[kind]}." if kind in HALTS else ""
    return Retry(session.source.name, system, queue_key, rules.queue_name(queue_key), wait)


def paced(failed_at: Mapping[str, int], per_second: int) -> Iterator[dict[str, int]]:
    """Yields small batches, and waits between them to keep to the rate."""
    rest, size = iter(failed_at.items()), min(max(per_second // 4, 1), MAX_IN_A_BATCH)
    next_turn = 0.0
    while batch := dict(islice(rest, size)):
        time.sleep(max(next_turn - time.monotonic(), 0))
        next_turn = time.monotonic() + len(batch) / per_second
        yield batch
