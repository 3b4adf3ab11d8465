"""Says which failed jobs belong together."""

from functools import lru_cache
from typing import NamedTuple

from unjam.base.error_codes import code_spans
from unjam.base.masking import without_secrets
from unjam.base.text import LONGEST_EXCERPT, beginning, without_identifiers
from unjam.schedulers.bullmq.classifier import classify_job
from unjam.schedulers.bullmq.keys import run_series_of

STALLED = "job stalled more than allowable limit"
NO_HANDLER = "Missing process handler for job type"  # Bull's.
WAITS_FOR_CHILDREN = "its children have not all succeeded; retry them first"
ALIKE_DIGITS = bytes.maketrans(b"0123456789", b"4" * 10)


class Group(NamedTuple):
    kind: str
    name: str
    series: str | None  # For the runs of a schedule.
    reason: str  # Without secrets, ids and numbers, other than codes.


def kind_of_failure(reason: str) -> str:
    if reason.startswith(STALLED):
        return "stalled-past-limit"
    if reason.startswith(NO_HANDLER):
        return "task-not-registered"
    return classify_job({"state": "failed", "failedReason": reason}, 0, 0)


def group_of(job_id: str, name: bytes | None, reason: bytes | None) -> Group:
    """Returns a failed job's group, from its id and its `name` and `failedReason` as stored."""
    series, said = run_series_of(job_id), (reason or b"")[:4000].decode(errors="replace")
    # A tick whose hash was lost has no name, and still belongs to its schedule.
    job = "" if series else (name or b"")[:400].decode(errors="replace")
    return Group(kind_of_failure(said), job, series, general_form(with_alike_digits((reason or b"")[:4000])))


def with_alike_digits(reason: bytes) -> bytes:
    """Makes all digits the same, apart from error codes, so that a million numbered errors are masked only once."""
    alike = reason.translate(ALIKE_DIGITS)
    for start, end in possible_codes(alike[: 2 * LONGEST_EXCERPT]):
        alike = alike[:start] + reason[start:end] + alike[end:]
    return alike


@lru_cache(maxsize=1024)
def possible_codes(alike: bytes) -> tuple[tuple[int, int], ...]:
    return tuple(code_spans(alike.decode("latin-1")))  # A character for each byte, so that the places agree.


@lru_cache(maxsize=1024)
def general_form(reason: bytes) -> str:
    return without_identifiers(without_secrets(beginning(reason.decode(errors="replace"))))


def risk_of_retry(group: Group, *, is_tick: bool, was_started: bool = True) -> str | None:
    if group.kind == "stalled-past-limit" and was_started:
        return "it stalled, and may have done part of its work"
    return "it is a scheduled run, and may run at the same time as the next one" if is_tick else None


def retry_group(kind: str, group: Group | None) -> str:
    """Names a group for `retry`. None stands for the failures of that kind that are past the limit on groups."""
    return repr(tuple(group)) if group else kind
