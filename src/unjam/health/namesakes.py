"""Tells apart the schedules that share a name in one queue."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from unjam.base.grouping import grouped
from unjam.model.memory import Memory, Remembered
from unjam.model.report import Job

SHORTEST_DIGEST = 32


def variants_of(jobs: Sequence[Job], memory: Memory) -> dict[str, str]:
    """By key: its schedule, and its id unless that is a digest which is not needed. Those that are gone count too."""
    known: dict[str, Job | Remembered] = {each.key: each for each in memory.jobs.values() if each.gone_at}
    known |= {job.key: job for job in jobs if job.cadence}
    variants = {}
    for alike in grouped(known.values(), lambda job: (job.queue, job.name)).values():
        if len(alike) > 1:
            columns = zip(*(job.key.split(":")[:-1] for job in alike), strict=False)
            shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, columns)))
            cadences = Counter(job.cadence for job in alike)
            for job in alike:
                own_id = job.key.split(":", shared)[-1]
                is_of_use = (len(own_id) < SHORTEST_DIGEST and "::" not in job.key) or cadences[job.cadence] > 1
                variants[job.key] = ", ".join([own_id] * is_of_use + [str(job.cadence)])
    return variants
