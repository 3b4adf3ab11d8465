"""A failed job that someone may order to run again."""

from typing import NamedTuple


class FailedJob(NamedTuple):
    id: str
    failed_at: int  # In ms. The write leaves the job alone unless this is still its last failure.
    job: str  # As the report names it.
    group: str  # The `retry_group` of the finding that counts it.
    reason: str  # As stored.
    obstacle: str | None = None  # Why it cannot be retried: "its children have not all succeeded".
    risk: str | None = None  # What is special about running it again: "it stalled, and may have half run".
