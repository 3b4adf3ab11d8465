"""Bull's members of `repeat`: `name:jobId:endDate:tz:cron`, or `name:jobId:endDate:every`."""

import re

from unjam.schedulers.bullmq.keys import TICK_PREFIX, digest
from unjam.schedulers.bullmq.record import repeat_from
from unjam.schedulers.bullmq.snapshot import Schedule

UNNAMED = "__default__"
# The name and the job id may both hold colons, so only the ticks can tell where one ends.
MEMBER = re.compile(r"(?P<head>.*:.*):(?P<endDate>\d*):(?:(?P<every>\d+)|(?P<tz>[^:]*):(?P<cron>[^:]*[^:\d][^:]*))")


def head_of(member: str) -> str:
    """Returns `name:jobId`, which stays when a schedule is given another cadence."""
    match = MEMBER.fullmatch(member)
    return match["head"] if match else member


def possible_series(member: str) -> list[str]:
    """Returns the series that a member's ticks may have: one for each colon at which the name may end."""
    head, own = head_of(member), digest(member)
    ends = [colon.start() for colon in re.finditer(":", head)]
    return [digest(f"{head[:end]}{head[end + 1 :]}:{own}") for end in ends]


def possible_ticks(member: str, due: int | None) -> list[str]:
    return [f"{TICK_PREFIX}{series}:{due}" for series in possible_series(member)]


def schedule_from(member: str, score: int | None) -> Schedule | None:
    if not (match := MEMBER.fullmatch(member)):
        return None
    name = match["head"].rpartition(":")[0]
    return Schedule(member, score, name, name, repeat_from(match.groupdict()), is_legacy=True)
