"""Groups similar findings, so that an outage across 300 schedules is one problem."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, zip_longest

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty, without_identifiers
from unjam.model.report import NO_WORKER, SEVERITIES, Finding, Severity, victims_by_cause

FEWEST_ALIKE = 3
MAX_OF_A_KIND = 10  # In one source. What is left of that kind is then one problem, however it differs.


@dataclass(frozen=True)
class Problem:
    """One cause with its victims, or several that are alike. They are of one kind and one source, worst first."""

    causes: list[Finding]
    victims_of: Mapping[str, list[Finding]] = field(default_factory=dict)  # By the id of their cause.
    is_mixed: bool = False  # They have only their kind in common.

    @property
    def first(self) -> Finding:
        return self.causes[0]

    @cached_property
    def victims(self) -> list[Finding]:
        return [victim for cause in self.causes for victim in self.victims_of.get(cause.id, ())]

    @property
    def severity(self) -> Severity:
        """The severity of its worst finding, which may be a victim."""
        return min((finding.severity for finding in (*self.causes, *self.victims)), key=SEVERITIES.index)

    @property
    def error(self) -> str | None:
        """The error that its causes share, as the first has it."""
        return None if self.is_mixed else error_of(self.first)

    @cached_property
    def headline(self) -> str:
        causes, kind = self.causes, self.first.kind
        if len(causes) == 1:
            return self.first.summary
        subjects = list(dict.fromkeys((cause.label, cause.queue) for cause in causes))
        is_one_name = len({job for job, _ in subjects}) < len(subjects)
        names = [f"{job} in {queue}" if job and queue and is_one_name else job or queue for job, queue in subjects]
        if len(subjects) < len(causes) or None in names:
            what = f"{len(causes):,} findings of the kind {kind}"
        else:
            which = counted(len(causes), "job" if any(job for job, _ in subjects) else "queue")
            what = f"{which} fail with the same error" if self.error else f"{which} have the same fault, {kind}"
            what = f"{which} have no worker" if kind == NO_WORKER else what
        return f"{what}: {listed([name or self.first.source for name in names])}"


def error_of(finding: Finding) -> str | None:
    error = finding.evidence.get("failed_reason") or finding.evidence.get("last_error")
    return error if isinstance(error, str) else None


def likeness_of(finding: Finding) -> tuple[object, ...]:
    """Gives what findings with one cause share: their error, their advice and their repair."""

    def general(text: str | None) -> str:
        for name in non_empty(finding.job, finding.queue):
            text = text and without_name(text, name)
        return without_identifiers(text or "")

    if finding.kind == NO_WORKER:
        return ()  # Its advice differs with the queue's name and release.
    repair = finding.repair and (finding.repair.action, finding.repair.safety)
    return general(error_of(finding)), general(finding.next_step), general(finding.lasting_fix), repair


def without_name(text: str, name: str) -> str:
    """Puts # for the name where it is not part of a longer word."""
    parts = text.split(name)
    joints = (name if before[-1:].isalnum() or after[:1].isalnum() else "#" for before, after in pairwise(parts))
    return "".join(part + joint for part, joint in zip_longest(parts, joints, fillvalue=""))


def problems_in(findings: Iterable[Finding]) -> list[Problem]:
    """Groups findings into problems. Both are in the order of `worst_first`."""
    pairs = victims_by_cause(findings)
    victims, places = {c.id: own for c, own in pairs}, {cause.id: place for place, (cause, _) in enumerate(pairs)}
    sorts = grouped((cause for cause, _ in pairs), lambda f: (f.source, f.kind, f.needs_attention, f.stops_work))
    problems = (Problem(causes, victims, is_mixed) for sort in sorts.values() for causes, is_mixed in sorted_out(sort))
    return sorted(problems, key=lambda problem: places[problem.first.id])


def sorted_out(causes: list[Finding]) -> Iterator[tuple[list[Finding], bool]]:
    """Groups causes of one kind, and says whether each group is mixed. Two idle queues are enough for a group."""
    fewest = 2 if causes[0].is_standstill else FEWEST_ALIKE
    problems: list[list[Finding]] = []
    for alike in grouped(causes, likeness_of).values() if len(causes) > 1 else [causes]:
        problems += [alike] if len(alike) >= fewest else [[cause] for cause in alike]
    if len(problems) <= MAX_OF_A_KIND:
        yield from ((problem, False) for problem in problems)
        return
    largest = [problem for problem in sorted(problems, key=len, reverse=True)[: MAX_OF_A_KIND - 1] if len(problem) > 1]
    told = {cause.id for problem in largest for cause in problem}
    yield from ((problem, False) for problem in largest)
    yield [cause for cause in causes if cause.id not in told], True
