"""Times as tables hold them: a timestamp, ISO 8601 text or a Unix time. One without a zone is in UTC by default."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal

from unjam.base.clock import EPOCH, to_ms

# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_UNIX_MS = 10**11
# A smaller number is a placeholder or a count of days. Read as seconds, it would make a new run 50 years old.
FIRST_UNIX_SECOND = 10**8
# A date alone does not count: it would make a run as old as its day. Sequelize and Go put a space before the zone.
TEXT = re.compile(r"(\d{4}-\d\d-\d\d)([T ])(\d\d:\d\d(?::\d\d)?)(\.\d+)?( ?(Z|[+-][\d:]+)?(?: ?UTC)?)")
# Outside these a time is a placeholder or damage, and arithmetic on it would overflow.
YEARS = range(1900, 9000)
# The values of a PostgreSQL timestamp that Python cannot hold. They arrive as text.
BEYOND_PYTHON = re.compile(r"-?infinity|\d{5,}-\d\d-\d\d.*|.* BC")


def read_moment(value: object, zone: tzinfo = UTC, fold: int = 0) -> datetime | None:
    """Reads a stored time as a moment in UTC. Returns None for NULL, and for anything that is not a time."""
    try:
        if isinstance(value, str):
            value = from_text(value)
        elif isinstance(value, int | float | Decimal) and float(value) >= FIRST_UNIX_SECOND:
            value = EPOCH + timedelta(seconds=float(value) / (1000 if value >= FIRST_UNIX_MS else 1))
    except (ValueError, OverflowError):
        return None
    if not isinstance(value, datetime) or value.year not in YEARS:
        return None
    return (value if value.tzinfo else value.replace(tzinfo=zone, fold=fold)).astimezone(UTC)


def lacks_zone(value: object) -> bool:
    written = from_text(value) if isinstance(value, str) and read_moment(value) else value
    return isinstance(written, datetime) and written.tzinfo is None


def from_text(text: str) -> datetime | None:
    parts = TEXT.fullmatch(text.strip())
    if not parts:
        return None
    return datetime.fromisoformat(parts.expand(r"\1T\3\4") + (parts[6] or "Z" * parts[5].endswith("UTC")))


def iso_text(moment: datetime) -> str:
    """Returns ISO 8601 text in UTC, which sorts in the order of time. SQLite stores that."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def written_like(sample: object, moment: datetime, zone: tzinfo = UTC) -> object:
    """Returns the moment in the form of a value that its column already holds."""
    if isinstance(sample, int | float | Decimal):
        return to_ms(moment) if sample >= FIRST_UNIX_MS else type(sample)(moment.timestamp())
    if not isinstance(sample, str):
        return (
            moment if isinstance(sample, datetime) and sample.tzinfo else moment.astimezone(zone).replace(tzinfo=None)
        )
    parts, written = TEXT.fullmatch(sample.strip()), read_moment(sample) and from_text(sample)
    if not (parts and written):
        return iso_text(moment)
    local, (_, gap, _, fraction, suffix, _) = moment.astimezone(written.tzinfo or zone), parts.groups("")
    return f"{local:%Y-%m-%d}{gap}{local:%H:%M:%S}" + f".{local:%f}".ljust(len(fraction), "0")[: len(fraction)] + suffix
