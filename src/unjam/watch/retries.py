"""The board's order to run failed jobs again. It takes none that failed after its dialog was shown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from unjam.base.errors import Refused
from unjam.base.text import listed
from unjam.model.report import Finding
from unjam.service.retrying import Retry, plan_retry
from unjam.state.entry import JournalEntry
from unjam.watch.orders import fingerprint, session_of, turn_at
from unjam.watch.rounds import SourceWatch

MAX_JOBS = 10_000  # The source's rounds wait while they are queued.


@dataclass(frozen=True)
class ShownRetry:
    count: int
    newest: int  # When the last of them failed, in ms.
    findings: str  # Their fingerprint.

    @classmethod
    def of(cls, retries: Sequence[Retry], findings: Sequence[Finding]) -> Self:
        times = [at for retry in retries for at in retry.failed_at.values()]
        return cls(len(times), max(times), fingerprint(findings))


def plan(watch: SourceWatch, findings: Sequence[Finding]) -> list[Retry]:
    """`Refused` unless there is a job to retry."""
    with session_of(watch) as session:
        if any(finding.system not in session.rules for finding in findings):
            raise Refused(f"{watch.source.name} cannot be checked, so nothing can be retried.")
        retries = plan_retry(session, findings=findings, limit=MAX_JOBS)
    if not any(retry.failed_at for retry in retries):
        why = listed([why for retry in retries for why in retry.left_out]) or "none of them is left"
        raise Refused(f"These failed jobs cannot be retried: {why}.")
    return retries


def stakes_of(retries: Sequence[Retry]) -> str:
    risks = sum((retry.risks for retry in retries), Counter[str]())
    return replace(retries[0], risks=risks, wait=max(retry.wait for retry in retries)).stakes


def retry(watch: SourceWatch, findings: Sequence[Finding], seen: ShownRetry, actor: str) -> list[JournalEntry]:
    """An entry for each queue."""
    if fingerprint(findings) != seen.findings:
        raise Refused("What has failed has changed since it was shown. Nothing was retried; look again.")
    with turn_at(watch):
        readable = [finding for finding in findings if finding.system in watch.session.rules]
        planned = plan_retry(watch.session, findings=readable, limit=min(seen.count, MAX_JOBS)) if readable else []
        shown = (replace(r, failed_at={id: at for id, at in r.failed_at.items() if at <= seen.newest}) for r in planned)
        entries = [watch.repairer(actor).retry(each) for each in shown if each.failed_at]
    if not entries:
        raise Refused("The jobs that were shown have since been retried or removed. Nothing was retried.")
    return entries
