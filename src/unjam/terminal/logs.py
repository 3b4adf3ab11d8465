"""Log lines and tracebacks on stderr, without passwords."""

import logging
import time

from unjam.base.masking import without_secrets
from unjam.base.text import printable


class PlainLines(logging.Formatter):
    converter = time.gmtime  # type: ignore[assignment]

    def format(self, record: logging.LogRecord) -> str:
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        lines = [f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%SZ')} {record.getMessage()}", *trace]
        return "\n".join(printable(without_secrets(line)) for line in lines)


def log_to_stderr(level: int) -> None:
    """Sends unjam's log to stderr, at this level or at a lower one that was set before."""
    handler, own = logging.StreamHandler(), logging.getLogger("unjam")
    handler.setFormatter(PlainLines())
    for logger, least in ((own, min(level, own.level or level)), (logging.getLogger("uvicorn"), logging.ERROR)):
        logger.handlers = [handler]
        logger.setLevel(least)
