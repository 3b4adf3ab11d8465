"""APScheduler's words for two general faults, and a repair for one."""

from dataclasses import replace

from unjam.plugin import Finding, Halt, Repair, Rules, Schedule


class APSchedulerRules(Rules[None]):
    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        resume = Repair(
            action="resume",
            safety="confirm",  # Someone has paused it on purpose.
            change=f"Resume {schedule.name}",
            stakes="It is due at once, whatever its trigger says. A job that runs only once is then deleted.",
            afterwards="The scheduler notices when another job is due, or when it is restarted.",
            target=(schedule.queue, schedule.name),
        )
        step = f"Call scheduler.resume_job({schedule.name!r}) in the application."
        return replace(finding, next_step=step, repair=resume)

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        step = "Start or resume the scheduler. If it is running, another process added these jobs: restart it."
        return replace(finding, next_step=step)
