"""Which release of BullMQ a queue names in its `meta`. It does so from 5.20 on."""

import re

Release = tuple[int, ...]

NEWEST_MAJOR = 6


def release_of(version: str | None) -> Release:
    """Empty if it names none, or names another library such as BullMQ Pro."""
    found = re.match(r"bullmq:(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version or "")
    return tuple(map(int, found.groups())) if found else ()


def why_untested(version: str | None) -> str | None:
    if version and not (4,) <= release_of(version) < (NEWEST_MAJOR + 1,):
        return f"the queue was opened by {version[:40]}, on which unjam's repairs are not tested"
    return None
