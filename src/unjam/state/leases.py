"""Lets one of several replicas do a piece of work, and another take over when it falls silent."""

import os
import socket
from datetime import timedelta
from uuid import uuid4

from sqlalchemy import Connection, Engine, select

from unjam.base.clock import utcnow
from unjam.base.handles import handle_of
from unjam.state.database import transaction
from unjam.state.process import is_gone
from unjam.state.tables import insert_into, leases, spent_forms
from unjam.stores.sql.database import now_of

# That a form was spent is kept for longer, since replicas' clocks may differ.
FORM_LIFETIME = timedelta(hours=12)


class Leases:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.owner = {"holder": uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}

    def hold(self, name: str, ttl: timedelta) -> bool:
        with transaction(self.engine) as connection:
            return self.hold_in(connection, name, ttl)

    def hold_in(self, connection: Connection, name: str, ttl: timedelta) -> bool:
        """Takes or renews the lease. Nobody else can take it before the transaction ends."""
        now, this = now_of(connection), leases.c.duty == name  # Replicas on several machines share that clock.
        mine = self.owner | {"until": now + ttl}
        connection.execute(insert_into(leases, connection).values(duty=name, **mine).on_conflict_do_nothing())
        held = connection.execute(select(leases).where(this).with_for_update()).first()
        if held is None:  # Released between the two statements.
            return False
        if held.holder != self.owner["holder"] and held.until > now and not is_gone(held.host, held.pid, utcnow()):
            return False
        connection.execute(leases.update().where(this).values(mine))
        return True

    def release_all(self) -> None:
        with transaction(self.engine) as connection:
            connection.execute(leases.delete().where(leases.c.holder == self.owner["holder"]))


def spend_form(engine: Engine, form: str) -> bool:
    """Marks a form of the board as sent, and returns whether it is new. No restart or replica takes it twice."""
    form = handle_of(form)
    with transaction(engine) as connection:
        connection.execute(spent_forms.delete().where(spent_forms.c.at < utcnow() - 4 * FORM_LIFETIME))
        insert = insert_into(spent_forms, connection).values(form=form, at=utcnow()).on_conflict_do_nothing()
        return connection.execute(insert.returning(spent_forms.c.form)).first() is not None
