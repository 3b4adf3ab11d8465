"""A queue of Medusa's scheduled jobs, where every job is called `schedule`."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from types import MappingProxyType

from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.medusa.app_source import JobFile
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import ONE_STEP, QueueSnapshot
from unjam.schedulers.bullmq.ticks import QueueTicks, Ticks

MEMBER_PREFIX = "schedule_"
JOB_MEMBER = "schedule_job-"
WORKFLOW_QUEUE = "medusa-workflows"
JOB_QUEUE = "medusa-workflows-jobs"
DELETED_ITS_SCHEDULE = "An instance without this job took the tick, and deleted its schedule"


def holds_medusa_jobs(queue: QueueSnapshot) -> bool:
    """Whether a queue is Medusa's, by its name or, since it can be renamed, by its schedules."""
    has_jobs = any(member.startswith(JOB_MEMBER) for member in (*queue.schedules, *queue.runs))
    return has_jobs or queue.name.name in (WORKFLOW_QUEUE, JOB_QUEUE)


class MedusaContext(QueueContext):
    tick_limit = timedelta(seconds=60)
    has_permanent_schedules = True
    other_way_to_run = "call the job's function from a script with `npx medusa exec`"

    files: Mapping[str, JobFile] = MappingProxyType({})  # Set once it is known whose queue this is.

    @cached_property
    def ticks(self) -> QueueTicks:
        """The ticks, where one that deleted its schedule has failed. An instance without the job completes it."""
        ticks = QueueTicks(self.queue)
        for series, removals in self.queue.events.unscheduled.items():
            runs = ticks.of_series(series).runs
            for number, run in enumerate(runs):
                if run.succeeded and any(0 <= run.finished - at <= ONE_STEP for at in removals):
                    runs[number] = run._replace(succeeded=False, reason=DELETED_ITS_SCHEDULE)
        return ticks

    @cached_property
    def job_names(self) -> set[str]:
        """The names of the jobs that it has, or has run."""
        return {self.schedule_name(member) for member in (*self.queue.schedules, *self.queue.runs)}

    def schedule_name(self, member: str) -> str:
        if member.startswith(MEMBER_PREFIX):
            return member.removeprefix(MEMBER_PREFIX).removeprefix("job-")
        return super().schedule_name(member)

    def name_of(self, record: Record) -> str:
        return self.schedule_name(record.schedule) if record.schedule else super().name_of(record)

    def has_ended(self, ticks: Ticks) -> bool:
        """Whether it has ended, also by the limit in the code. Up to 2.21 only its ticks store that, for a day."""
        file = self.files.get(self.schedule_name(ticks.member))
        is_limit_lost = ticks.schedule.is_legacy and ticks.may_have_reached_limit
        return super().has_ended(ticks) or bool(is_limit_lost and file and file.executions)

    @cached_property
    def job_schedules(self) -> dict[str, Ticks]:
        """The schedules of jobs, by name. Workflows can be scheduled too, but have no file in src/jobs."""
        members = (member for member in self.queue.schedules if member.startswith(JOB_MEMBER))
        return {self.schedule_name(member): self.ticks[member] for member in members}
