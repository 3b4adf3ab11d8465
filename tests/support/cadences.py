"""Cron patterns in the dialects of BullMQ and CAP."""

from unjam.cron import Cadence
from unjam.schedulers.bullmq.record import CRON as BULLMQ
from unjam.schedulers.cap.outbox import CRON as CAP

__all__ = ["BULLMQ", "CAP", "cron"]


def cron(pattern, zone=None, dialect=BULLMQ):
    return Cadence(pattern, zone=zone, dialect=dialect)
