"""Reads django-celery-beat's tables."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from sqlalchemy import Connection, select, text

from unjam.base.clock import is_later, latest
from unjam.base.errors import UnjamError
from unjam.cron import Cadence
from unjam.cron.pattern import Unreadable
from unjam.cron.zones import read_zone
from unjam.schedulers.celery import TASKS
from unjam.schedulers.celery.crontab import FIELDS, BadCrontab, cadence_of, zone_of_offset
from unjam.schedulers.celery.snapshot import (
    CLEANUP,
    EXTRA_RUN,
    LONGEST_SLEEP,
    LOOP,
    ROUTED,
    SYNC_LAG,
    Arguments,
    Beat,
    BeatEntry,
    Flaw,
    digest,
)
from unjam.stores.sql.tables import Catalog, Table
from unjam.stores.sql.times import read_moment

CHANGES = f"{TASKS}s"  # One row. Beat reloads when its last_update rises.
SCHEDULES = {"crontab": (*FIELDS, "timezone"), "interval": ("every", "period"), "clocked": ("clocked_time",)}
COLUMNS = (
    "name", "task", "args", "kwargs", "headers", "queue", "exchange", "routing_key", "enabled", "one_off", "start_time",
    "expires", "last_run_at", "total_run_count", "date_changed", "solar_id",
)  # fmt: skip
TIMES = ("start_time", "expires", "last_run_at", "date_changed", "clocked_time")
PERIODS = ("days", "hours", "minutes", "seconds", "microseconds")
BOOT_TIME = timedelta(seconds=30)
ZONE_STEP, WESTMOST, EASTMOST = timedelta(minutes=15), timedelta(hours=12), timedelta(hours=14)
SAVING_TIME = timedelta(seconds=2)  # From the save of a row to the rise of last_update.
IS_POLLING = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name NOT LIKE 'unjam%' "
    f"AND query LIKE 'SELECT %{CHANGES}%' AND query_start > now() - interval '15 seconds'"
)
LOCAL_TIMES = (
    "django-celery-beat's times are in the future, so they are probably local (USE_TZ = False): "
    "set use_tz = false and timezone for this source in unjam.toml"
)

Row = dict[str, Any]


class RowReader:
    def __init__(self, connection: Connection, catalog: Catalog, now: datetime, zone: tzinfo) -> None:
        self.connection, self.catalog, self.now, self.zone = connection, catalog, now, zone
        self.has_zones = connection.dialect.name == "postgresql"
        self.arguments: dict[str, Arguments] = {}  # By name, for finding locks.

    def read(self, tasks: Table) -> tuple[list[BeatEntry], Beat]:
        rows = list(self._rows(tasks))
        cleanup = next((row for row in rows if row["name"] == CLEANUP), dict.fromkeys(TIMES))
        self._correct_offset(rows, cleanup["date_changed"])
        if not self.has_zones and any(is_later(row["date_changed"], self.now + ZONE_STEP) for row in rows):
            raise UnjamError(LOCAL_TIMES)
        stamp = self.connection.scalar(select(self.catalog.required(CHANGES)["last_update"]))
        beat = Beat(
            last_sent=latest(*(row["last_run_at"] for row in rows if not self._is_ahead(row))),
            is_polling=self.has_zones and bool(self.connection.scalar(IS_POLLING)),
            changed=read_moment(stamp, self.zone),
            may_be_local_time=not self.has_zones and self.zone is UTC,
            has_never_come=not any(r["last_run_at"] or r["total_run_count"] or r is cleanup for r in rows),
        )
        booted, edited = cleanup["date_changed"], edited_row(rows, beat.changed)
        is_booting = is_near(self.now, booted) and self.now - (beat.changed or self.now) < SAVING_TIME
        for row in rows:  # A change that is of no one row may be of a crontab that many share.
            row["changed"] = beat.changed if edited in (None, row["name"]) or is_near(beat.changed, booted) else booted
            row["waits_from_boot"] = not beat.has_never_come and waits_from_boot(row, cleanup, is_booting=is_booting)
        return [self._entry(row, beat, booted) for row in rows], beat

    def _rows(self, tasks: Table) -> Iterator[Row]:
        """Each row with its schedule. The columns that old releases lack are None."""
        columns, joined = {name: tasks[name] for name in COLUMNS if name in tasks}, tasks.clause
        for kind, names in SCHEDULES.items():
            if table := self.catalog.named(f"django_celery_beat_{kind}schedule"):
                columns |= {name: table[name] for name in names if name in table}
                joined = joined.outerjoin(table.clause, table["id"] == tasks[f"{kind}_id"])  # type: ignore[assignment]
        missing = dict.fromkeys([*COLUMNS, *(name for names in SCHEDULES.values() for name in names)])
        for values in self.connection.execute(select(*columns.values()).select_from(joined)):
            row = missing | dict(zip(columns, values, strict=True))
            times = {name: read_moment(row[name], self.zone) for name in TIMES if row[name] is not None}
            yield row | times | {"is_read": all(at for name, at in times.items() if name != "expires")}

    def _correct_offset(self, rows: list[Row], booted: datetime | None) -> None:
        """Corrects the times where USE_TZ and TZ_AWARE are off, so last_run_at is in UTC and date_changed is local.

        Beat then also reads each crontab in the application's zone, whatever its own is.
        """
        ran = [row for row in rows if row["last_run_at"] and row["date_changed"]]
        leads = sorted(row["last_run_at"] - row["date_changed"] for row in ran)
        if leads and leads[-1] < -ZONE_STEP:  # East of UTC. So it also looks after a boot that follows an outage.
            leads = sorted(r["last_run_at"] - r["date_changed"] for r in ran if not is_near(r["date_changed"], booted))
        offset = round(leads[-1] / ZONE_STEP) * ZONE_STEP if leads else timedelta(0)
        agreeing = sum(offset - SYNC_LAG <= lead <= offset + LOOP for lead in leads)
        is_a_zone = timedelta(0) < offset <= WESTMOST or timedelta(hours=1) <= -offset <= EASTMOST
        # A boot renews date_changed, so a slow row may disagree; a row that is ahead by accident is alone.
        if not (is_a_zone and (agreeing > 1 or agreeing == len(leads))):
            return
        is_misread = not self.has_zones and self.zone is UTC  # Then it is date_changed that is wrong.
        is_any_ahead = any(is_later(row["date_changed"], self.now + ZONE_STEP) for row in ran)
        if is_misread and offset < timedelta(0) and not is_any_ahead:
            return
        for row in rows:
            if is_misread:
                row["date_changed"] = row["date_changed"] and row["date_changed"] + offset
            elif row["last_run_at"]:
                row["last_run_at"] -= offset
            row["timezone"] = zone_with(-offset, row["timezone"], self.now)

    def _is_ahead(self, row: Row) -> bool:
        return is_later(row["last_run_at"], max(self.now, row["date_changed"] or self.now) + LONGEST_SLEEP)

    def _entry(self, row: Row, beat: Beat, booted: datetime | None) -> BeatEntry:
        name, task = row["name"], row["task"]
        is_spent = (row["one_off"] and row["total_run_count"]) or (row["expires"] and row["expires"] <= self.now)
        is_on = bool(row["enabled"]) and not is_spent
        known: dict[str, Any] = {"name": name, "task": task, "queue": row["queue"] or ROUTED}
        known["is_paused"] = not (row["enabled"] or is_spent or row["one_off"])
        if is_on and not row["is_read"]:
            return BeatEntry(**known, is_read=False)

        def flawed(flaw: Flaw, problem: str, cadence: Cadence | None = None) -> BeatEntry:
            # Beat switches off a row with bad arguments. Any other flaw matters only while the row is on.
            if (not is_on and flaw != "arguments") or is_spent:
                return BeatEntry(**known, cadence=cadence, is_on=False)
            due = self._due(row, cadence) if flaw != "future" else None
            return BeatEntry(**known, cadence=cadence, due=due, flaw=flaw, problem=problem)

        try:
            cadence = cadence_in(row)
        except BadCrontab as error:
            return flawed("fatal" if error.is_fatal else "skipped", str(error))
        if not (cadence or row["clocked_time"] or row["solar_id"]):
            return flawed("fatal", "it has no interval, crontab, clocked or solar schedule")
        fields = {}
        for column, empty in (("args", "[]"), ("kwargs", "{}"), ("headers", "{}")):
            try:
                fields[column] = json.loads(row[column] or empty)
            except (ValueError, RecursionError):
                return flawed("skipped" if column == "headers" else "arguments", f"its {column} are not JSON", cadence)
        args, kwargs, headers = fields.values()
        if not isinstance(headers, dict):
            return flawed("fatal", "its headers are not a JSON object", cadence)
        if not isinstance(args or [], list | dict | str) or not isinstance(kwargs or {}, dict):
            return flawed("unsendable", "its args are not a JSON list, or its kwargs not an object", cadence)
        if self._is_ahead(row):
            return flawed("future", f"its last_run_at is in the future, at {row['last_run_at']:%F %R} UTC", cadence)

        self.arguments[name] = list(args or ()), kwargs or {}
        due, is_left_out = self._due(row, cadence), self._is_left_out(row)
        if due and cadence and not row["last_run_at"] and not row["start_time"]:
            # The admin enables a row without saving it, and up to 2.7 such a row waits from beat's last reload.
            reloaded = beat.changed if row["total_run_count"] else row["changed"]
            due = latest(due, cadence.next_after(reloaded) if reloaded and reloaded <= self.now else None)
        if due and row["expires"] and due >= row["expires"]:
            is_on = False
        if due and not is_left_out:
            due = latest(due, *self._edits(row, beat, booted))
        # Beat switches a one-off row off once it has sent it, and that clears its last_run_at.
        switched_off = row["date_changed"] if EXTRA_RUN.search(name) and not row["enabled"] else None
        route = (row["exchange"], row["routing_key"])
        return BeatEntry(
            **known,
            call=digest(task, args, kwargs),
            route=route if all(route) and not row["queue"] else None,
            cadence=cadence,
            is_on=is_on,
            due=due if is_on else None,
            last_sent=row["last_run_at"] or switched_off,
            times_sent=row["total_run_count"] or 0,
            lag=SYNC_LAG if row["last_run_at"] else SYNC_LAG + LONGEST_SLEEP,  # Plain SQL prompts no reload.
            is_left_out=is_left_out,
            waits_from_boot=row["waits_from_boot"],
            ends=row["expires"],
            is_one_off=bool(row["one_off"]),
            changed=row["changed"],
        )

    def _due(self, row: Row, cadence: Cadence | None) -> datetime | None:
        last, start, changed = row["last_run_at"], row["start_time"], row["date_changed"] or self.now
        if row["clocked_time"]:
            return latest(row["clocked_time"], start, changed)
        if start and not last:
            # Beat may send it at once whatever its crontab says, but owes it only at its first time.
            first = max(start, changed)
            return cadence.next_after(first - timedelta(seconds=1)) if cadence and cadence.pattern else first
        return latest(start, cadence.next_after(last or changed)) if cadence else None

    def _is_left_out(self, row: Row) -> bool:
        hour = row["hour"] or ""
        if not (hour.isascii() and hour.isdigit()):
            return False
        distance = abs(self.now.astimezone(read_zone(row["timezone"])).hour - int(hour))
        return min(distance, 24 - distance) > 2

    def _edits(self, row: Row, beat: Beat, booted: datetime | None) -> Iterator[datetime | None]:
        """The times of edits, which can make a row due in the past. Beat sends it at once, and records that late."""
        if not is_near(row["date_changed"], booted):
            yield row["date_changed"]
        is_alive = beat.is_polling or is_later(beat.last_sent, self.now - SYNC_LAG)
        if is_alive and (changed := row["changed"]) and self.now - 2 * SYNC_LAG < changed <= self.now:
            yield None if is_later(beat.last_sent, changed + LOOP * 2) else changed


def is_near(moment: datetime | None, booted: datetime | None) -> bool:
    return moment is not None and booted is not None and abs(moment - booted) < BOOT_TIME


def waits_from_boot(row: Row, cleanup: Row, *, is_booting: bool) -> bool:
    """Whether it is an interval that has never run, and that beat may have saved as it booted.

    Beat saves the rows of `beat_schedule` just after `cleanup`, whose time dates the boot until it runs. While it
    is still saving, an older row may be next.
    """
    saved, booted = row["date_changed"], cleanup["date_changed"]
    if not (row["every"] and saved) or row["last_run_at"] or row["total_run_count"] or row["start_time"]:
        return False
    if booted is None or is_later(cleanup["last_run_at"], saved):
        return True
    return bool((is_booting or booted <= saved) and saved < booted + BOOT_TIME)


def edited_row(rows: list[Row], stamp: datetime | None) -> str | None:
    """The name of the row whose save made beat reload, if that still shows."""
    saved = (r for r in rows if stamp and r["date_changed"] and timedelta(0) <= stamp - r["date_changed"] < SAVING_TIME)
    last = max(saved, key=lambda row: row["date_changed"], default=None)
    return last["name"] if last else None


def zone_with(offset: timedelta, written: str | None, now: datetime) -> str:
    """The written zone if it has that offset now, and else the offset itself."""
    with suppress(Unreadable):
        if written and now.astimezone(read_zone(written)).utcoffset() == offset:
            return written
    return zone_of_offset(offset)


def cadence_in(row: Row) -> Cadence | None:
    if row["every"] is not None and row["period"] in PERIODS:
        try:
            return Cadence(every=max(timedelta(**{row["period"]: row["every"]}), timedelta(microseconds=1)))
        except OverflowError:
            raise BadCrontab("its interval is longer than Python can hold", is_fatal=True) from None
    return None if row["minute"] is None else cadence_of(tuple(row[name] for name in FIELDS), row["timezone"])
