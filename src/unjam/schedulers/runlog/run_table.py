"""`[[sources.NAME.run_tables]]`: an application's own run log."""

from unjam.base.errors import UnjamError
from unjam.settings.table import Table

Status = str | int


class RunTable(Table, frozen=True, kw_only=True):
    """The table, its columns, and the values of its status column."""

    table: str
    id: str = "id"
    job: str = "job"
    job_json_key: str | None = None  # Where the job column holds JSON: the key of the job's name.
    status: str = "status"
    started: str = "started_at"
    finished: str | None = None
    duration_ms: str | None = None
    error: str | None = None
    running: Status = "RUNNING"
    succeeded: Status = "SUCCESS"
    failed: Status = "FAILED"
    where: dict[str, str | int] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        if len({self.running, self.succeeded, self.failed}) < 3:
            raise UnjamError(f"running, succeeded and failed must differ in the run table {self.table}")
        if self.job_json_key is not None and not self.job_json_key.isidentifier():
            raise UnjamError(f"job_json_key of the run table {self.table} must be one word, such as jobName")

    @property
    def columns(self) -> list[str]:
        named = (self.id, self.job, self.status, self.started, self.finished, self.duration_ms, self.error, *self.where)
        return [name for name in named if name]
