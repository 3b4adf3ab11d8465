"""Groups like findings, so that an outage across 300 schedules is one problem."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, zip_longest

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty, without_identifiers
from unjam.model.report import SEVERITIES, Finding, FindingGroup, Severity, groups_in

FEWEST_ALIKE = 3
MAX_OF_A_KIND = 10  # In one source. What is left of that kind is then one problem, however it differs.


@dataclass(frozen=True)
class Problem:
    """One cause with its victims, or several that are alike. They are of one kind and one source, worst first."""

    groups: list[FindingGroup]
    is_mixed: bool = False  # They have only their kind in common.

    @property
    def first(self) -> Finding:
        return self.groups[0].cause

    @cached_property
    def causes(self) -> list[Finding]:
        return [group.cause for group in self.groups]

    @cached_property
    def victims(self) -> list[Finding]:
        return [victim for group in self.groups for victim in group.victims]

    @property
    def severity(self) -> Severity:
        """Of the worst finding, which may be a victim."""
        return min((finding.severity for finding in (*self.causes, *self.victims)), key=SEVERITIES.index)

    @property
    def error(self) -> str | None:
        """The one that its causes share, as the first has it."""
        return None if self.is_mixed else error_of(self.first)

    @cached_property
    def headline(self) -> str:
        causes, kind = self.causes, self.first.kind
        if len(causes) == 1:
            return self.first.summary
        subjects = list(dict.fromkeys((cause.job, cause.queue) for cause in causes))
        is_one_name = len({job for job, _ in subjects}) < len(subjects)
        names = [f"{job} in {queue}" if job and queue and is_one_name else job or queue for job, queue in subjects]
        if len(subjects) < len(causes) or None in names:
            what = f"{len(causes):,} findings of the kind {kind}"
        else:
            which = counted(len(causes), "job" if any(job for job, _ in subjects) else "queue")
            what = f"{which} fail with the same error" if self.error else f"{which} have the same fault, {kind}"
        return f"{what}: {listed([name or self.first.source for name in names])}"


def error_of(finding: Finding) -> str | None:
    error = finding.evidence.get("failed_reason") or finding.evidence.get("last_error")
    return error if isinstance(error, str) else None


def likeness_of(finding: Finding) -> tuple[object, ...]:
    """What findings with one cause share: their error, their advice and their repair."""

    def general(text: str | None) -> str:
        for name in non_empty(finding.job, finding.queue):
            text = text and without_name(text, name)
        return without_identifiers(text or "")

    repair = finding.repair and (finding.repair.action, finding.repair.safety)
    return general(error_of(finding)), general(finding.next_step), general(finding.lasting_fix), repair


def without_name(text: str, name: str) -> str:
    """Puts # for the name where it is not part of a longer word."""
    parts = text.split(name)
    joints = (name if before[-1:].isalnum() or after[:1].isalnum() else "#" for before, after in pairwise(parts))
    return "".join(part + joint for part, joint in zip_longest(parts, joints, fillvalue=""))


def problems_in(findings: Iterable[Finding]) -> list[Problem]:
    """`findings` are in the order of `worst_first`, and so are the problems."""
    groups = groups_in(findings)
    places = {group.cause.id: place for place, group in enumerate(groups)}
    sorts = grouped(groups, lambda group: (group.cause.source, group.cause.kind, group.cause.needs_attention))
    problems = (problem for of_a_kind in sorts.values() for problem in problems_of_a_kind(of_a_kind))
    return sorted(problems, key=lambda problem: places[problem.first.id])


def problems_of_a_kind(groups: list[FindingGroup]) -> Iterator[Problem]:
    if len(groups) < FEWEST_ALIKE:
        return (Problem([group]) for group in groups)
    problems: list[list[FindingGroup]] = []
    for alike in grouped(groups, lambda group: likeness_of(group.cause)).values():
        problems += [alike] if len(alike) >= FEWEST_ALIKE else [[group] for group in alike]
    if len(problems) <= MAX_OF_A_KIND:
        return map(Problem, problems)
    largest = [problem for problem in sorted(problems, key=len, reverse=True)[: MAX_OF_A_KIND - 1] if len(problem) > 1]
    told = {group.cause.id for problem in largest for group in problem}
    rest = Problem([group for group in groups if group.cause.id not in told], is_mixed=True)
    return iter([*map(Problem, largest), rest])
