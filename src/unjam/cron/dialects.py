"""The dialects that a mapping can name."""

from unjam.cron.pattern import CRONTAB, Dialect

DIALECTS = {
    "crontab": CRONTAB,
    "cron-parser": Dialect(name="cron-parser", day_rule="cron-parser", min_fields=1, follows_clock_changes=True),
    "croniter": Dialect(name="croniter", day_rule="cron-parser"),
    "celery": Dialect(name="celery", day_rule="both", follows_clock_changes=True),
    "quartz": Dialect(name="quartz", day_rule="both", syntax="quartz", repeated_hour="second"),
}
