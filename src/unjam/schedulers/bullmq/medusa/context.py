"""A queue of Medusa's scheduled jobs, where every job is called `schedule`."""

from datetime import timedelta
from functools import cached_property

from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.medusa.app_source import JobFile
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Schedule, Server
from unjam.settings.source import Source

MEMBER_PREFIX = "schedule_"
JOB_PREFIX = "job-"
WORKFLOW_QUEUE = "medusa-workflows"
JOB_QUEUE = "medusa-workflows-jobs"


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

    def __init__(self, queue: QueueSnapshot, server: Server, source: Source, files: dict[str, JobFile]) -> None:
        super().__init__(queue, server, source)
        self.files = files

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
