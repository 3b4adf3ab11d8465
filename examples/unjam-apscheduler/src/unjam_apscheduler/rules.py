"""APScheduler's own fault, and its words for a general one."""

from collections.abc import Iterator
from dataclasses import replace

from unjam.plugin import Finding, Overdue, Rules


class APSchedulerRules(Rules[None]):
    def own_findings(self) -> Iterator[Finding]:
        """Pausing a job clears its next time, and nothing but `resume_job` sets one again."""
        for schedule in self.facts.schedules:
            if schedule.state == "broken":
                yield self.finding(
                    "apscheduler-job-paused",
                    "warning",
                    queue=schedule.queue,
                    job=schedule.name,
                    job_key=schedule.key,
                    summary=f"{schedule.name} is paused, and will not run",
                    next_step=f"Call scheduler.resume_job({schedule.name!r}) in the application.",
                )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        return replace(
            finding,
            kind="overdue-task",
            next_step="Start or resume the scheduler. If it is running, another process added this job: restart it.",
        )
