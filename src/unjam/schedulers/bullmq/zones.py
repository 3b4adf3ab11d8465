"""Detects ticks that were armed in different time zones. A pattern without `tz` follows the process that arms it."""

from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from unjam.base.clock import from_ms, to_ms
from unjam.cron import Cadence
from unjam.cron.offsets import fitted
from unjam.schedulers.bullmq.arming import fits
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.ticks import Ticks


class ZoneChange(NamedTuple):
    before: str  # The offsets from UTC at which the last run and the next tick fit the pattern.
    after: str
    skipped: int | None  # A run that the earlier zone had before the next tick.


def zone_change(ticks: Ticks) -> ZoneChange | None:
    """Finds a boot that armed the next tick in another zone than the last run's. None until a run is due in that."""
    live = ticks.live
    tick = live[0] if len(live) == 1 and live[0].started is None and series_of(live[0].id) else None
    cadence = tick.cadence if tick and tick.is_from_a_boot else None
    if not tick or not cadence or cadence.zone or cadence.zone_free:
        return None
    run = ticks.latest_run
    if not run or not series_of(run.id) or not run.repeat or run.repeat.cadence != cadence:
        return None
    last, upcoming = from_ms(due_time_in(run.id)), from_ms(due_time_in(tick.id))
    before = fitted(cadence, last)
    following = before.next_after(last)
    if not before.zone or not following or to_ms(following) > ticks.queue.now or fits(before, to_ms(upcoming)):
        return None
    after, zones = fitted(cadence, upcoming), zones_that_fit(cadence, last, upcoming)
    if not after.zone or not zones or any(fits(zone, to_ms(upcoming)) for zone in zones):
        return None  # One zone fits both if its clocks changed in between.
    skipped = max(to_ms(zone.next_after(last) or upcoming) for zone in zones)
    # A boot after that time dropped an overdue tick or ended a deliberate pause. Other rules tell those apart.
    return ZoneChange(before.zone, after.zone, skipped if (tick.created or 0) < skipped < to_ms(upcoming) else None)


@lru_cache(maxsize=1024)
def zones_that_fit(cadence: Cadence, tick: datetime, later: datetime) -> list[Cadence]:
    """Returns the cadence in each zone where it fires at `tick`. Zones with the same offsets count once."""
    alike = {(tick.astimezone(zone).utcoffset(), later.astimezone(zone).utcoffset()): zone.key for zone in all_zones()}
    return [zoned for name in alike.values() if fits(zoned := replace(cadence, zone=name), to_ms(tick))]


@cache
def all_zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in sorted(available_timezones() - {"localtime"})]
