"""Reads the schedule out of a worker's settings. They hold secrets, so nothing else is taken from them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

import pytimeparse2  # type: ignore[import-untyped]
from msgspec.structs import replace

from unjam.base.clock import LONGEST_DURATION
from unjam.cron import Cadence
from unjam.schedulers.celery.crontab import BadCrontab, cadence_of
from unjam.schedulers.celery.keys import as_object
from unjam.schedulers.celery.snapshot import IN_FILE, BeatEntry, digest

SCHEDULE_NAMES = ("beat_schedule", "CELERY_BEAT_SCHEDULE", "CELERYBEAT_SCHEDULE")
ZONE_NAMES = ("timezone", "CELERY_TIMEZONE", "TIME_ZONE")
CRONTAB = re.compile(r"<crontab: (?P<fields>.*) \((?P<legend>[\w/]+)\)>")
LEGEND = ("m", "h", "dM", "MY", "d")  # In the order of a crontab's fields.
RANGE = re.compile(r"range\((\d{1,2}), (\d{1,2})(?:, ([1-9]\d?))?\)")
MAX_ENTRIES = 10_000


def entries_in(answers: Iterable[dict[str, Any]]) -> list[BeatEntry]:
    """The entries of all workers, named after their tasks, since an entry's own name may show its arguments."""
    found = {(e.task, str(e.cadence), e.call): e for answer in answers for e in entries_of_one(answer)}
    entries = [found[key] for key in sorted(found)][:MAX_ENTRIES]
    namesakes, twins = Counter(entry.task for entry in entries), Counter[tuple[str, str]]()

    def told_apart(entry: BeatEntry) -> BeatEntry:
        twins[same := (entry.task, str(entry.cadence))] += 1
        variant = f" ({same[1]}{f', {twins[same]}' if twins[same] > 1 else ''})"
        return replace(entry, variant=variant) if namesakes[entry.task] > 1 else entry

    return list(map(told_apart, entries))


def entries_of_one(settings: dict[str, Any]) -> Iterator[BeatEntry]:
    zones = (zone for zone in map(settings.get, ZONE_NAMES) if zone and isinstance(zone, str))
    zone = next(zones, "UTC")
    for name in SCHEDULE_NAMES:
        for entry in map(as_object, as_object(settings.get(name)).values()):
            if isinstance(task := entry.get("task"), str):
                call = digest(task, entry.get("args"), entry.get("kwargs"))
                cadence = cadence_in(entry.get("schedule"), zone)
                yield BeatEntry(name=task, task=task, call=call, prefix=IN_FILE, cadence=cadence)


def cadence_in(schedule: object, zone: str) -> Cadence | None:
    """The cadence of a printed schedule. None for a solar one, or one of the application's own class."""
    if isinstance(schedule, str) and (found := CRONTAB.fullmatch(schedule)):
        with suppress(BadCrontab, KeyError, ValueError):
            fields = dict(zip(found["legend"].split("/"), fields_in(found["fields"]), strict=True))
            return cadence_of(tuple(fields[name] for name in LEGEND), zone)
        return None
    if isinstance(schedule, str):
        schedule = pytimeparse2.parse(schedule.removeprefix("<freq: ").removesuffix(">"))
    if isinstance(schedule, int | float) and 0 < schedule <= LONGEST_DURATION.total_seconds():
        return Cadence(every=timedelta(seconds=schedule))
    return None


def fields_in(printed: str) -> list[str]:
    """Splits a crontab whose fields are printed as Python values: `*/15`, `[0, 30]`, `range(1, 4)`."""

    def spelled_out(found: re.Match[str]) -> str:
        return ",".join(map(str, range(int(found[1]), int(found[2]), int(found[3] or 1))))

    plain = re.sub(r"[][{}()']", "", RANGE.sub(spelled_out, printed).replace(",)", ")"))
    return re.sub(r",\s+", ",", plain).split()
