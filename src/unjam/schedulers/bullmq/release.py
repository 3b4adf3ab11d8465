"""Which release of BullMQ a queue names in its `meta`. It does so from 5.20 on."""

import re

Release = tuple[int, ...]

NEWEST_MAJOR = 6
# Registering an `every` scheduler again can end it: on the first two if its last tick is kept, on the third if not.
# There the boot also leaves the hash of the tick that it replaces.
LEAVES_REPLACED_TICK = (5, 51, 0), (5, 53, 0)
UPSERT_ENDS_INTERVAL = ((5, 34, 9), (5, 39, 2)), ((5, 41, 9), (5, 44, 3)), LEAVES_REPLACED_TICK


def release_of(version: str | None) -> Release:
    """Parses a queue's version. Empty if it names none, or another library such as BullMQ Pro."""
    found = re.match(r"bullmq:(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version or "")
    return tuple(map(int, found.groups())) if found else ()


def is_within(release: Release, *ranges: tuple[Release, Release]) -> bool:
    return any(first <= release <= last for first, last in ranges)


def why_untested(version: str | None) -> str | None:
    if version and not (4,) <= release_of(version) < (NEWEST_MAJOR + 1,):
        return f"the queue was opened by {version[:40]}, on which unjam's repairs are not tested"
    return None
