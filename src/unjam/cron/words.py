"""A cron pattern in English."""

import re
from functools import lru_cache

from cronsim import CronSim, CronSimError

from unjam.base.clock import EPOCH
from unjam.cron.fields import in_digits
from unjam.cron.pattern import LAST, Pattern

EITHER, BOTH = " and on ", " if it's on "


@lru_cache(maxsize=4096)
def describe(pattern: Pattern) -> str | None:
    *fields, weekday = pattern.fields
    if pattern.years or (pattern.days.near_days and fields[3] != "LW"):
        return None
    if not re.fullmatch(r"\*(/\d+)?", weekday) and (pattern.dialect.syntax != "crontab" or "L" in weekday):
        weekday = crontab_weekdays(pattern)
    if pattern.days.either and len(pattern.days.in_month(min(pattern.days.months), 0, 31)) == 31:
        fields[3] = weekday = "*"  # cronsim would name only the narrower of the two.
    try:
        sentence = CronSim(" ".join((*fields, weekday)), EPOCH).explain()
    except CronSimError:
        return None
    # cronsim knows only crontab's rule for a day of the month beside a weekday.
    sentence = sentence.replace(BOTH, EITHER) if pattern.days.either else sentence.replace(EITHER, BOTH)
    return sentence[0].lower() + sentence[1:]


def crontab_weekdays(pattern: Pattern) -> str:
    weekdays = sorted(pattern.days.weekdays)
    if not any(which for _, which in weekdays):
        return in_digits([day for day, _ in weekdays])
    return ",".join(str(day) + {0: "", LAST: "L"}.get(which, f"#{which}") for day, which in weekdays)
