"""Finds the faults that are about the same work as another, such as a hung job's and then its dead worker's."""

from collections.abc import Iterable
from datetime import datetime
from itertools import product

from unjam.model.incident import Fault
from unjam.model.report import Finding

Shape = tuple[bool, bool]  # Whether it names a job, and whether a queue.
SHAPES: list[Shape] = list(product((False, True), (False, True)))


class SameWork:
    """Two faults are compared by the job and the queue that both name or, with neither, by their kind."""

    def __init__(self, dated: Iterable[tuple[Fault | Finding, datetime]]) -> None:
        self._spans: dict[object, tuple[datetime, datetime]] = {}
        for fault, at in dated:
            for other in SHAPES:
                key = shape_of(fault), other, common_part(fault, other)
                first, last = self._spans.get(key, (at, at))
                self._spans[key] = min(first, at), max(last, at)

    def dates_of(self, fault: Fault | Finding) -> list[datetime]:
        """They include the first and the last of those given for its work."""
        keys = ((other, shape_of(fault), common_part(fault, other)) for other in SHAPES)
        return [at for key in keys for at in self._spans.get(key, ())]


def shape_of(fault: Fault | Finding) -> Shape:
    return bool(fault.job), bool(fault.queue)


def common_part(fault: Fault | Finding, other: Shape) -> object:
    job, queue = other[0] and fault.job, other[1] and fault.queue
    return (job or None, queue or None) if job or queue else fault.kind
