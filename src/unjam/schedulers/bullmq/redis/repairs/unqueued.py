"""Proves that failed jobs are not queued as well, with one pass through the queue for many of them.

A job that was added again over its record is in `failed` and queued, and has a timestamp after its failure. But so has
every job of a producer whose clock is ahead, and a search of the waiting jobs for each would take quadratic time.

The proof for a job holds while its times stay the same, since an add or a start rewrites them.
"""

from itertools import islice

from unjam.base.grouping import pages
from unjam.schedulers.bullmq.keys import LISTS, LIVE_STATES, State
from unjam.schedulers.bullmq.redis.repairs.queue import PAGE, Queue
from unjam.stores.redis.connection import raw

TIMES = ("timestamp", "processedOn")
MAX_PAGES_AHEAD = 200
# Every move that keeps a job's times goes to a later one of these. A pause renames `wait` to `paused`.
SEARCHED: tuple[State, ...] = ("active", "waiting-children", "delayed", "prioritized", "paused", "wait", "paused")


def unqueued_among(queue: Queue, times: dict[str, list[bytes | None]], oldest_score: int) -> set[str]:
    """Returns the jobs that are proved to be in no unfinished state. `times` has their TIMES, as just read."""
    ids = list(map(raw, times))
    if any(job_id not in queue.proofs for job_id in ids):
        queue.proofs.clear()
        queue.proofs.update(proofs_for(queue, ids + next_failures(queue, oldest_score)))
    return {job_id for job_id in times if queue.proofs.pop(raw(job_id), None) == times[job_id]}


def next_failures(queue: Queue, since: int) -> list[bytes]:
    """Returns about as many failed ids as there are unfinished jobs, so that a pass costs little for each."""
    lengths = queue.read(("LLEN" if state in LISTS else "ZCARD", queue.key(state)) for state in LIVE_STATES)
    count = min(sum(filter(None, lengths)) // PAGE, MAX_PAGES_AHEAD)
    return [job_id for page in islice(queue.failures(since, "+inf"), count) for job_id in page]


def proofs_for(queue: Queue, ids: list[bytes]) -> dict[bytes, object]:
    """Returns each job's times, or None if it is queued. Returns nothing if the pass may have skipped an id."""
    proofs: dict[bytes, object] = {}
    for page in pages(ids, PAGE):
        proofs |= zip(page, queue.read_each("HMGET", [queue.base + job_id for job_id in page], *TIMES), strict=True)
    for state in SEARCHED:
        verb, start, last = "LRANGE" if state in LISTS else "ZREVRANGE", 0, None
        while True:
            listed = queue.ask(verb, state, start, start + PAGE - 1) or []
            if last is not None and last not in listed:  # Pages overlap by one id, which shows that there is no gap.
                return {}
            proofs |= dict.fromkeys(proofs.keys() & listed)
            if len(listed) < PAGE:
                break
            start, last = start + PAGE - 1, listed[-1]
    return proofs
