"""A cron pattern in English."""

import re
from functools import lru_cache

from cronsim import CronSim, CronSimError

from unjam.base.clock import EPOCH
from unjam.cron.pattern import LAST, Pattern

EITHER, BOTH = " and on ", " if it's on "


@lru_cache(maxsize=4096)
def describe(pattern: Pattern) -> str | None:
    fields = in_crontab_syntax(pattern) if pattern.dialect.syntax == "quartz" else pattern.fields
    try:
        sentence = CronSim(" ".join(fields), EPOCH).explain()
    except CronSimError:
        return None
    # cronsim knows only crontab's rule for a day of the month beside a weekday.
    sentence = sentence.replace(BOTH, EITHER) if pattern.days.either else sentence.replace(EITHER, BOTH)
    return sentence[0].lower() + sentence[1:]


def in_crontab_syntax(pattern: Pattern) -> tuple[str, ...]:
    """No fields where cronsim would read Quartz's pattern differently."""
    *fields, weekday = (field.replace("?", "*") for field in pattern.fields[:6])
    if pattern.years or re.search(r"[A-Z]/|/0|[0-9]W|L-|LW,|,LW", " ".join((*fields, weekday))) or weekday == "L":
        return ()
    if weekday != "*":
        which = {0: "", LAST: "L"}
        weekday = ",".join(f"{day}{which.get(nth, f'#{nth}')}" for day, nth in sorted(pattern.days.weekdays))
    return (*fields, weekday.replace("1,2,3,4,5", "1-5"))
