"""`[[sources.NAME.run_tables]]`: an application's own run log."""

from typing import Literal

from unjam.base.errors import UnjamError
from unjam.settings.source import check_zone
from unjam.settings.table import Table

Status = str | int
Stage = Literal["running", "succeeded", "failed"]
STAGES: tuple[Stage, ...] = ("running", "succeeded", "failed")


class JobTable(Table, frozen=True, kw_only=True):
    """The table that names the jobs, where a run holds only its job's key."""

    table: str
    id: str = "id"
    name: str = "name"
    where: dict[str, str | int | bool] = {}  # noqa: RUF012


class RunTable(Table, frozen=True, kw_only=True):
    """The table, its columns, and the values of its status column."""

    table: str
    id: str = "id"
    job: str = "job"
    job_json_key: str | None = None  # Where the job column holds JSON: the key of the job's name.
    jobs: JobTable | None = None
    status: str = "status"
    started: str = "started_at"
    finished: str | None = None
    duration_ms: str | None = None
    error: str | None = None
    running: Status | tuple[Status, ...] = "RUNNING"
    succeeded: Status | tuple[Status, ...] = "SUCCESS"
    failed: Status | tuple[Status, ...] = "FAILED"
    where: dict[str, str | int | bool] = {}  # noqa: RUF012
    timezone: str | None = None  # Of the times that have none.
    repair: bool | None = None  # Whether closing a run is safe. Unless the mapping says, it needs confirming.

    def __post_init__(self) -> None:
        check_zone(self.timezone)
        statuses = [str(status) for stage in STAGES for status in self.statuses(stage)]
        if len(set(statuses)) < len(statuses):
            raise UnjamError(f"running, succeeded and failed must differ in the run table {self.table}")
        if not (self.statuses("succeeded") and self.statuses("failed")):
            raise UnjamError(f"succeeded and failed each need a status in the run table {self.table}")
        if self.job_json_key is not None and not self.job_json_key.isidentifier():
            raise UnjamError(f"job_json_key of the run table {self.table} must be one word, such as jobName")

    def statuses(self, stage: Stage) -> tuple[Status, ...]:
        given: Status | tuple[Status, ...] = getattr(self, stage)
        return given if isinstance(given, tuple) else (given,)

    @property
    def columns(self) -> list[str]:
        named = (self.id, self.job, self.status, self.started, self.finished, self.duration_ms, self.error, *self.where)
        return [name for name in named if name]
