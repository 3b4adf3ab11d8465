"""A cron pattern in English."""

from functools import lru_cache

from cronsim import CronSim, CronSimError

from unjam.base.clock import EPOCH
from unjam.cron.pattern import Pattern

EITHER, BOTH = " and on ", " if it's on "


@lru_cache(maxsize=4096)
def describe(pattern: Pattern) -> str | None:
    try:
        sentence = CronSim(" ".join(pattern.fields), EPOCH).explain()
    except CronSimError:
        return None
    # cronsim knows only crontab's rule for a day of the month beside a weekday.
    sentence = sentence.replace(BOTH, EITHER) if pattern.days.either else sentence.replace(EITHER, BOTH)
    return sentence[0].lower() + sentence[1:]
