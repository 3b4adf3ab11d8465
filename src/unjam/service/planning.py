"""Which of a report's repairs were asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import hexdigits

from unjam.base.errors import UnjamError
from unjam.model.report import Finding, Report
from unjam.schedulers.registry import kinds as catalogue


@dataclass(frozen=True)
class Plan:
    steps: tuple[Finding, ...]  # To be made, in this order.
    held: tuple[Finding, ...]  # Their repairs need confirming, and were not named.
    notes: tuple[str, ...]  # About what was asked for and is not there.


def plan(report: Report, also: Sequence[str] = (), only: Sequence[str] = (), jobs: Sequence[str] = ()) -> Plan:
    """Chooses the safe repairs and those that `also` names. `only` narrows the safe ones, and `jobs` narrows all."""
    kinds = dict.fromkeys(catalogue().named(word).name for word in only)
    named = dict.fromkeys(kind_or_id(word, report) for word in also)

    def is_named(finding: Finding) -> bool:
        return finding.id in named or finding.kind in named

    def is_of_job(finding: Finding) -> bool:
        return not jobs or any(is_about(finding, job) for job in jobs)

    found = [f for f in report.findings if is_of_job(f) and (is_named(f) or not kinds or f.kind in kinds)]
    found += [o for o in report.optional_repairs if is_of_job(o) and (o.id in named or (jobs and o.kind in named))]
    repairs = [(f, f.repair.safety == "safe" or is_named(f)) for f in found if f.repair]

    notes = [f"No finding is about the job {job}." for job in jobs if not any(is_about(f, job) for f in found)]
    for name in named | kinds:
        matches = [finding for finding in found if name in (finding.id, finding.kind)]
        if not matches:
            notes.append(f"No finding{' of that job' if jobs else ''} matches {name}.")
        elif not any(finding.repair for finding in matches):
            notes.append(f"{name} has no repair here; `unjam explain {matches[0].kind}` says what to do.")
    return Plan(
        steps=tuple(finding for finding, is_wanted in repairs if is_wanted),
        held=tuple(finding for finding, is_wanted in repairs if not is_wanted),
        notes=tuple(notes),
    )


def is_about(finding: Finding, job: str) -> bool:
    return job == finding.job or job in finding.ids


def kind_or_id(word: str, report: Report) -> str:
    name = word.strip().lower()
    if not name or name.strip(hexdigits):
        return catalogue().named(word).name
    is_known = any(finding.id == name for finding in (*report.findings, *report.optional_repairs))
    if not is_known and not any(source.error for source in report.sources):
        raise UnjamError(f"no finding has the id {name}: it may be fixed; `unjam fix` lists those that are left")
    return name
