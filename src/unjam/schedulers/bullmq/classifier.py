"""Classifies one job by its own fields."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

Outcome = Literal["orphaned-not-found", "stuck-active", "exhausted-retries", "pending-too-long", "healthy"]

NOT_FOUND = re.compile(r"Workflow with id (.{1,500}?) not found", re.IGNORECASE)
QUEUED_STATES = ("wait", "waiting", "paused", "prioritized", "delayed")


def classify_job(job: Mapping[str, Any], now: float, step_timeout_ms: float) -> Outcome:
    """Classifies a mapping with BullMQ's field names. Times are in milliseconds; numbers may be strings.

    With a `state` key the state decides, and a queued job's age counts from `dueOn` if given, else from `timestamp`
    plus its delay. Without one the fields alone decide, which cannot tell a job in back-off from one that hangs.
    """
    reason = job.get("failedReason") or ""
    is_not_found = NOT_FOUND.search(reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason))
    created, started = number(job.get("timestamp")), number(job.get("processedOn"))

    def is_old(moment: float | None) -> bool:
        return moment is not None and now - moment > step_timeout_ms

    state = job.get("state")
    if state == "failed":
        return "orphaned-not-found" if is_not_found else "exhausted-retries"
    if state == "active":
        return "stuck-active" if is_old(started) else "healthy"
    if state in QUEUED_STATES:
        return "pending-too-long" if is_old(due_time(job)) else "healthy"
    if state:
        return "healthy"

    is_unfinished = not number(job.get("finishedOn"))
    if is_not_found:
        return "orphaned-not-found"
    if started and is_unfinished and is_old(started):
        return "stuck-active"
    if is_unfinished and reason and (number(job.get("attemptsMade")) or 0) >= (option(job, "attempts") or 1):
        return "exhausted-retries"
    return "pending-too-long" if not started and is_old(created) else "healthy"


def due_time(job: Mapping[str, Any]) -> float | None:
    if (due := number(job.get("dueOn"))) is not None:
        return due
    created, started = number(job.get("timestamp")), number(job.get("processedOn"))
    if started:  # A retry: `delay` holds its back-off.
        return started + (number(job.get("delay")) or 0)
    return None if created is None else created + (number(job.get("delay")) or option(job, "delay") or 0)


def option(job: Mapping[str, Any], name: str) -> float | None:
    options = job.get("opts")
    if isinstance(options, str | bytes):
        try:
            options = json.loads(options)
        except ValueError:
            return None
    return number(options.get(name)) if isinstance(options, Mapping) else None


def number(value: Any) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError):
        return None
