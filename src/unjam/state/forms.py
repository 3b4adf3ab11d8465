"""The board's forms that have been sent, so that no restart and no replica takes one twice."""

from datetime import timedelta

from sqlalchemy import Engine

from unjam.base.clock import utcnow
from unjam.base.handles import handle_of
from unjam.state.database import transaction
from unjam.state.history_tables import insert_into, spent_forms

LIFETIME = timedelta(hours=12)  # Of a form. That it was spent is kept for longer, since replicas' clocks may differ.


def spend(engine: Engine, form: str) -> bool:
    """Whether this is the first time."""
    form = handle_of(form)
    with transaction(engine) as connection:
        connection.execute(spent_forms.delete().where(spent_forms.c.at < utcnow() - 4 * LIFETIME))
        insert = insert_into(spent_forms, connection).values(form=form, at=utcnow()).on_conflict_do_nothing()
        return connection.execute(insert.returning(spent_forms.c.form)).first() is not None
