"""The fields of the released JSON, with their types. A later release may add more."""

import re

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


class Maybe:
    """That shape, or null."""

    def __init__(self, shape):
        self.shape = shape


TEXT, MOMENT = Maybe(str), Maybe(TIME)
SAFETY = re.compile("safe|confirm")

SOURCE = {"name": str, "url": str, "error": TEXT, "checked": [str], "not_checked": [str]}
JOB = {
    "source": str, "queue": TEXT, "name": str, "schedule": TEXT, "timezone": TEXT, "status": str,
    "last_success": MOMENT, "last_error": TEXT, "last_error_at": MOMENT, "next_run": MOMENT,
    "missed_runs": Maybe(int), "file": TEXT,
}  # fmt: skip
REPAIR = {"action": str, "safety": SAFETY}
FINDING = {
    "id": str, "kind": str, "severity": re.compile("critical|warning|info"), "source": str, "queue": TEXT, "job": TEXT,
    "count": int, "ids": [str], "since": MOMENT, "summary": str, "details": [str], "advice": str, "evidence": dict,
    "caused_by": TEXT, "repair": Maybe(REPAIR),
}  # fmt: skip
JOB_EVIDENCE = {"job_id": str, "failed_reason": TEXT, "attempts_made": int, "attempts_allowed": int, "schedule": TEXT}
REPORT = {"schema": 1, "scanned_at": TIME, "sources": [SOURCE], "jobs": [JOB], "findings": [FINDING]}

STEP = {
    "finding": str, "kind": str, "source": str, "queue": TEXT, "job": TEXT, "action": str, "safety": SAFETY,
    "change": str, "stakes": str, "outcome": str, "detail": str, "count": int, "entry": Maybe(int), "cured": bool,
}  # fmt: skip
FIX = REPORT | {"repairs": [STEP]}

ENTRY = {
    "id": int, "at": TIME, "actor": str, "source": str, "url": str, "kind": TEXT, "queue": TEXT, "job": TEXT,
    "action": str, "change": str, "outcome": str, "detail": str, "count": int, "ids": [str], "can_undo": bool,
    "undoes": Maybe(int), "undone_by": Maybe(int),
}  # fmt: skip
LOG = {"schema": 1, "entries": [ENTRY], "has_more": bool}


def mismatches(value, shape, path="$"):
    """Lists where `value` departs from `shape`."""
    match shape:
        case Maybe():
            return [] if value is None else mismatches(value, shape.shape, path)
        case dict() if isinstance(value, dict):
            absent = [f"{path}.{name} is missing" for name in shape if name not in value]
            present = (name for name in shape if name in value)
            return absent + [m for name in present for m in mismatches(value[name], shape[name], f"{path}.{name}")]
        case [item_shape] if isinstance(value, list):
            return [m for number, item in enumerate(value) for m in mismatches(item, item_shape, f"{path}[{number}]")]
        case re.Pattern() if isinstance(value, str) and shape.fullmatch(value):
            return []
        case type() if type(value) is shape:
            return []
        case int() if value == shape:
            return []
    return [f"{path} is {value!r}"]
