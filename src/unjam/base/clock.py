"""Moments and durations. Every moment is an aware UTC datetime."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from unjam.base.errors import UnjamError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
LONGEST_DURATION = timedelta(days=3650)
LATEST_MS = 253_370_764_800_000  # The year 9999, where datetime ends.
UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def utcnow() -> datetime:
    return datetime.now(UTC)


def from_ms(ms: int) -> datetime:
    return EPOCH + min(max(ms, 0), LATEST_MS) * MILLISECOND


def to_ms(time: datetime | timedelta) -> int:
    """Milliseconds since the epoch, or in a duration."""
    return (time - EPOCH if isinstance(time, datetime) else time) // MILLISECOND


def format_moment(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_duration(text: str) -> timedelta:
    """Reads `90m`. A bare number is refused: as seconds, `--max-runtime 60` would close runs that have an hour."""
    import pytimeparse2  # type: ignore[import-untyped]

    seconds = pytimeparse2.parse(text) if text.strip()[-1:].isalpha() else None
    if seconds is None or not 0 <= seconds <= LONGEST_DURATION.total_seconds():
        raise UnjamError(f"{text!r} is not a duration of up to ten years with a unit, such as 2s, 90m or 1h30m")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Formats the two largest units, as in `1d 21h`."""
    seconds = int(abs(duration).total_seconds())
    for (unit, size), (smaller, smaller_size) in pairwise(UNITS):
        if seconds >= size:
            rest = seconds % size // smaller_size
            return f"{seconds // size}{unit}" + (f" {rest}{smaller}" if rest else "")
    return f"{seconds}s" if seconds or not duration else f"{abs(duration) // MILLISECOND}ms"


def format_runtime(duration: timedelta) -> str:
    """Formats how long a run took: `57ms`, `1.9s`, `4m 12s`."""
    seconds = round(duration.total_seconds(), 1)
    return f"{seconds:g}s" if duration >= timedelta(seconds=1) and seconds < 60 else format_duration(duration)


def format_interval(interval: timedelta) -> str:
    """Formats an interval to the millisecond: `2.5s`, `1h 30s`."""
    parts, rest = [], to_ms(interval)
    if rest < 1000:
        return format_duration(interval)
    for unit, seconds in UNITS[:-1]:
        count, rest = divmod(rest, 1000 * seconds)
        parts += [f"{count}{unit}"] * bool(count)
    return " ".join([*parts, *[f"{rest / 1000:g}s"] * bool(rest)])


def format_relative(moment: datetime, now: datetime) -> str:
    """Formats a moment as `5m 3s ago` or `in 2h`."""
    if abs(moment - now) < timedelta(seconds=1):
        return "now"
    return f"in {format_duration(moment - now)}" if moment > now else f"{format_duration(now - moment)} ago"


def as_duration(value: str | timedelta | None) -> timedelta | None:
    return value if value is None or isinstance(value, timedelta) else parse_duration(str(value))


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


def is_later(moment: datetime | None, other: datetime | None) -> bool:
    """Whether `moment` is later. A known moment counts as later than an unknown one."""
    return moment is not None and (other is None or moment > other)
