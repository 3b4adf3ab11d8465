"""A queue of Medusa's scheduled jobs, where every job is called `schedule`."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from types import MappingProxyType

from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.medusa.app_source import JobFile
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import ONE_STEP, QueueSnapshot, Schedule
from unjam.schedulers.bullmq.ticks import Ticks

MEMBER_PREFIX = "schedule_"
JOB_PREFIX = "job-"
WORKFLOW_QUEUE = "medusa-workflows"
JOB_QUEUE = "medusa-workflows-jobs"
DELETED_ITS_SCHEDULE = "An instance without this job took the tick, and deleted its schedule"


def holds_medusa_jobs(queue: QueueSnapshot) -> bool:
    """By its name or, since the queues can be renamed, by its schedules."""
    members = (*queue.schedules, *queue.runs)
    return queue.name.name in (WORKFLOW_QUEUE, JOB_QUEUE) or any(
        member.startswith(MEMBER_PREFIX + JOB_PREFIX) for member in members
    )


class MedusaContext(QueueContext):
    tick_limit = timedelta(seconds=60)
    has_permanent_schedules = True
    other_way_to_run = "call the job's function from a script with `npx medusa exec`"

    files: Mapping[str, JobFile] = MappingProxyType({})  # Set once it is known whose queue this is.

    @cached_property
    def ticks(self) -> Ticks:
        """An instance that lacks a job deletes its schedule and completes the tick, which is no success."""
        ticks = Ticks(self.queue)
        for series, removals in self.queue.events.unscheduled.items():
            runs = ticks.runs.get(ticks.member_of(series), [])
            for number, run in enumerate(runs):
                if run.succeeded and any(0 <= run.finished - at <= ONE_STEP for at in removals):
                    runs[number] = run._replace(succeeded=False, reason=DELETED_ITS_SCHEDULE)
        return ticks

    @cached_property
    def job_names(self) -> set[str]:
        """Of the jobs that it has, or has run."""
        return {self.schedule_name(member) for member in (*self.queue.schedules, *self.queue.runs)}

    def schedule_name(self, member: str) -> str:
        if member.startswith(MEMBER_PREFIX):
            return member.removeprefix(MEMBER_PREFIX).removeprefix(JOB_PREFIX)
        return super().schedule_name(member)

    def name_of(self, record: Record) -> str:
        return self.schedule_name(record.schedule) if record.schedule else super().name_of(record)

    def has_ended(self, schedule: Schedule) -> bool:
        """To 2.21 the limit is only in the ticks, which are trimmed after a day. The code still has it."""
        file = self.files.get(self.schedule_name(schedule.member))
        is_limit_lost = schedule.is_legacy and self.ticks.last_tick_options(schedule.member) is None
        return super().has_ended(schedule) or bool(is_limit_lost and file and file.executions)

    @cached_property
    def job_schedules(self) -> dict[str, Schedule]:
        """By the job's name. Workflows can be scheduled too, and have no file in src/jobs."""
        members = (member for member in self.queue.schedules if member.startswith(MEMBER_PREFIX + JOB_PREFIX))
        return {self.schedule_name(member): self.queue.schedules[member] for member in members}
