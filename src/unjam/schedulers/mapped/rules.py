"""Gives the core's findings a mapping's own advice."""

from dataclasses import replace

from unjam.health.rules import Rules, StuckRuns
from unjam.model.facts import Schedule
from unjam.model.report import Finding
from unjam.schedulers.mapped.facts import Notes
from unjam.schedulers.mapped.mapping import Advice

# The general advice for these kinds speaks of things that only other schedulers have.
USUAL_ADVICE = {
    "exhausted-retries": Advice(lasting_fix="If the error happens only sometimes, give the job retries."),
    "abandoned-active": Advice(now="Check whether its work was done. Then retry the run, or mark it as failed."),
    "schedule-paused": Advice(now="Switch it on again, unless it was paused on purpose."),
}


class MappedRules(Rules[Notes]):
    def proof_step(self, schedule: Schedule) -> str:
        return self.facts.extra.to_prove or super().proof_step(schedule)

    def advice(self, finding: Finding) -> Finding:
        own, usual = self.facts.extra.advice.get(finding.kind, Advice()), USUAL_ADVICE.get(finding.kind, Advice())
        return replace(
            finding,
            next_step=finding.next_step if finding.caused_by else own.now or finding.next_step or usual.now,
            lasting_fix=finding.lasting_fix or own.lasting_fix or usual.lasting_fix,
        )

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        problem = self.facts.extra.problems.get(schedule.key)
        return replace(finding, details=(problem,)) if problem else finding

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        if stuck.held_up_tick:
            why = f"Its next run was due {self.ago(stuck.held_up_tick)}, and waits for this one."
            return replace(finding, details=(why,))
        return self.abandoned(finding, stuck)

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        if any(run.holds != "record" for run in stuck.runs):
            return finding
        return replace(finding, is_hazard=True, details=(*finding.details, "A later run has succeeded."))
