"""Says so when a finding is back after a repair."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from unjam.base.grouping import grouped
from unjam.base.text import counted
from unjam.health.rules import Rules
from unjam.model.memory import KEEP
from unjam.model.report import Finding

# The journal goes by this machine's clock and a finding by its store's, and the two are only roughly compared.
SLACK = timedelta(seconds=1)


def with_comebacks(findings: Iterable[Finding], rules: Rules[Any]) -> Iterator[Finding]:
    recent = (each for each in rules.past.repairs if rules.now - each.at < KEEP)
    repairs = grouped(recent, lambda each: (each.kind, each.queue, each.job))
    for finding in findings:
        made = repairs.get((finding.kind, finding.queue, finding.job)) if finding.repair else None
        # One that began before the repair is another of the same kind, or has not had time to go.
        if not made or (finding.since and finding.since < made[-1].at - SLACK):
            yield finding
            continue
        when = f"{rules.ago(made[-1].at)} by {made[-1].actor}"
        count = f"after {counted(len(made), 'repair')}, the last" if len(made) > 1 else "after a repair"
        yield replace(
            finding,
            details=(*finding.details, f"It has come back {count} {when}. Only the lasting fix will end it."),
            evidence={**finding.evidence, "came_back_after_repairs": len(made), "last_repaired": made[-1].at},
        )
