"""Times as tables hold them: a timestamp, ISO 8601 text or a Unix time. One without a zone is in UTC."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from unjam.clock import EPOCH, to_ms

# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_UNIX_MS = 10**11
# Outside these a time is a placeholder or damage, and arithmetic on it would overflow.
YEARS = range(1900, 9000)


def read_moment(value: object) -> datetime | None:
    """None for NULL and for whatever is not a time."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        elif isinstance(value, int | float | Decimal):
            value = EPOCH + timedelta(seconds=float(value) / (1000 if value >= FIRST_UNIX_MS else 1))
    except (ValueError, OverflowError):
        return None
    if not isinstance(value, datetime) or value.year not in YEARS:
        return None
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def iso_text(moment: datetime) -> str:
    """As CAP writes it on SQLite, where times are compared as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def written_like(sample: object, moment: datetime) -> object:
    """The moment in the form of a value that its column already holds."""
    if isinstance(sample, int | float | Decimal):
        return to_ms(moment) if sample >= FIRST_UNIX_MS else type(sample)(moment.timestamp())
    if not isinstance(sample, str):
        return moment if isinstance(sample, datetime) and sample.tzinfo else moment.astimezone(UTC).replace(tzinfo=None)
    if read_moment(sample) is None:
        return iso_text(moment)
    zone = datetime.fromisoformat(sample.strip()).tzinfo
    local = moment.astimezone(zone or UTC).replace(tzinfo=zone)
    digits = len(sample[20:]) - len(sample[20:].lstrip("0123456789")) if sample[19:20] == "." else 0
    precision = "microseconds" if digits == 6 else "milliseconds" if digits else "seconds"
    text = local.isoformat(" " if sample[10:11] == " " else "T", precision)
    return text.replace("+00:00", "Z") if sample.endswith("Z") else text
