"""A job's failed attempts. The outbox keeps no other trace of a run: a row that succeeds is removed or moved on."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from unjam.base.stacks import message_of, stack_of
from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Run
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.queries import Messages
from unjam.stores.sql.expressions import LONGEST_TEXT, one_of


def past_runs(connection: Connection, messages: Messages, outbox: Outbox, job: JobQuery) -> Iterator[Run]:
    own = (row for row in outbox.snapshot.rows if outbox.key(row) == job.schedule and outbox.name(row) == job.name)
    failed = sorted((row for row in own if row.attempts), key=lambda row: row.last_attempt or row.timestamp)
    rows, table = {row.id: row for row in failed[-MAX_RUNS:]}, messages.table
    query = select(table["ID"], messages.backend.beginning(table["lastError"])).where(one_of(table["ID"], rows))
    for id, error in connection.execute(query) if rows else ():
        row = rows[str(id)]
        yield Run(
            id=row.id,
            outcome="failed" if outbox.is_dead(row) else "retrying",
            ended=row.last_attempt,
            attempts=row.attempts,
            error=message_of(str(error)) if error else "No reason was stored",
            stack=stack_of(str(error), LONGEST_TEXT),
        )
