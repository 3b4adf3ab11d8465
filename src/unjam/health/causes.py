"""Links each finding to the one that explains it, as `explains` in the catalogue of kinds says."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from unjam.model.kinds import Catalogue, Reach
from unjam.model.report import Finding, keyed_by_id


def with_causes(findings: Iterable[Finding], kinds: Catalogue) -> dict[str, Finding]:
    """Links findings to their causes, and keys them by id. If in doubt, one with a repair is the cause."""
    by_id = keyed_by_id(findings)
    victims: dict[object, list[str]] = {}
    reaches: tuple[Reach, ...] = ("job", "name", "queue", "store")
    for finding in by_id.values():
        for reach in reaches:
            victims.setdefault((finding.kind, reach, place_of(finding, reach)), []).append(finding.id)
    # A cause that is itself explained comes last, so that its victims go to the root of both.
    explained = {kind for finding in by_id.values() for kind in kinds[finding.kind].explains}
    for cause in sorted(by_id.values(), key=lambda f: (f.repair is None, f.kind in explained)):
        for kind, reach in kinds[cause.kind].explains.items():
            for victim in victims.pop((kind, reach, place_of(cause, reach)), ()):
                if not by_id[victim].caused_by and victim not in with_its_causes(cause.id, by_id):
                    by_id[victim] = replace(by_id[victim], caused_by=cause.id)
    return by_id


def place_of(finding: Finding, reach: Reach) -> object:
    return finding.queue_key if reach in ("job", "queue") else None, finding.job if reach in ("job", "name") else None


def with_its_causes(finding_id: str | None, by_id: Mapping[str, Finding]) -> list[str]:
    chain: list[str] = []
    while finding_id and finding_id in by_id and finding_id not in chain:
        chain.append(finding_id)
        finding_id = by_id[finding_id].caused_by
    return chain
