"""The ways in which schedulers read the same cron pattern differently."""

from typing import Literal

from msgspec import Struct


class Dialect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each scheduler brings its own. A stored format: the watcher's memory holds it."""

    name: str
    # With day of month and weekday both given: `both` must match; `crontab` takes either, unless one starts with a
    # star; `cron-parser` takes either, as that library does.
    day_rule: Literal["both", "crontab", "cron-parser"]
    min_fields: int = 5  # Fields that are left out are the first of `0 * * * *`.
    digits_only: bool = False  # No names, aliases, `?`, `L` or `#`. Values outside a field's range are passed over.
    follows_clock_changes: bool = False  # It makes up a skipped tick, and an hourly job runs in a repeated hour.
    repeated_hour: Literal["first", "second"] = "first"  # Otherwise it runs in only this pass of that hour.
    syntax: Literal["crontab", "quartz"] = "crontab"
    horizon_days: int = 41 * 366  # How far it looks for a tick. A fifth Monday in February can be forty years away.


CRONTAB = Dialect(name="cron", day_rule="crontab")
