"""APScheduler's words for two general faults."""

from dataclasses import replace

from unjam.plugin import Finding, Halt, Rules, Schedule


class APSchedulerRules(Rules[None]):
    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        return replace(finding, next_step=f"Call scheduler.resume_job({schedule.name!r}) in the application.")

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        step = "Start or resume the scheduler. If it is running, another process added these jobs: restart it."
        return replace(finding, next_step=step)
