"""How each scheduler reads cron patterns."""

from typing import Literal

from msgspec import Struct


class Dialect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a scheduler reads patterns. A stored format: the watcher's memory holds it."""

    name: str
    # With day of month and weekday both given: `both` must match; `crontab` takes either, unless one starts with a
    # star; `cron-parser` and `croniter` take either, as those libraries do.
    day_rule: Literal["both", "crontab", "cron-parser", "croniter"]
    min_fields: int = 5  # Fields that are left out are the first of `0 * * * *`.
    digits_only: bool = False  # No names, aliases, `?`, `L` or `#`. Values outside a field's range are ignored.
    # An hourly job runs in both passes of a repeated hour. With "first" below, a skipped tick is made up too.
    follows_clock_changes: bool = False
    repeated_hour: Literal["first", "second"] = "first"  # The pass of that hour in which any other job runs.
    syntax: Literal["crontab", "quartz", "croniter", "celery", "pg_cron"] = "crontab"
    horizon_days: int = 41 * 366  # How far it looks for a tick. A fifth Monday in February can be forty years away.


CRONTAB = Dialect(name="cron", day_rule="crontab")
DIALECTS = {
    "crontab": CRONTAB,
    "pg_cron": Dialect(name="pg_cron", day_rule="crontab", syntax="pg_cron"),
    "cron-parser": Dialect(name="cron-parser", day_rule="cron-parser", min_fields=1, follows_clock_changes=True),
    # When clocks change, Airflow and croniter itself differ. These are the ticks that both fire.
    "croniter": Dialect(
        name="croniter", day_rule="croniter", syntax="croniter", follows_clock_changes=True, repeated_hour="second"
    ),
    "celery": Dialect(name="celery", day_rule="both", syntax="celery", follows_clock_changes=True),
    "quartz": Dialect(name="quartz", day_rule="both", syntax="quartz", repeated_hour="second"),
}
