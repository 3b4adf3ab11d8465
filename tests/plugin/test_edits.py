"""A plug-in's change of several rows is made, told and undone as a whole."""

import pytest

from tests.plugin.timers import Timers
from tests.stores.sql.store import Store
from tests.support.judging import a_source
from unjam.plugin.sql import Edit, Edits
from unjam.service.fixing import fix
from unjam.stores.sql.database import Database

HANDOVER = Edits(
    None,
    "timers",
    [
        Edit("report", {"name": "report"}, {"is_on": 1}, {"is_on": 0}),
        Edit("backup", {"name": "backup"}, {"is_on": 0}, {"is_on": 1}),
    ],
)


@pytest.fixture(params=["sqlite", "postgres", pytest.param("mysql", marks=pytest.mark.soak)])
def timers(request, database_of):
    store = Store(database_of(request.param))
    store.sql("CREATE TABLE timers (name varchar(20), is_on integer)")
    store.sql("INSERT INTO timers VALUES ('backup', 0), ('report', 1)")
    return store


@pytest.mark.parametrize("moved", ["backup", "report"])
def test_row_that_has_moved_on_stops_the_whole_change_and_the_whole_undo(timers, moved):
    database, ids, untouched = Database(timers.url), HANDOVER.as_change().ids, timers.dump("timers")
    for write in (HANDOVER.apply, lambda database: HANDOVER.undo(database, ids)):
        timers.sql("UPDATE timers SET is_on = is_on + 10 WHERE name = ?", moved)
        before, result = timers.dump("timers"), write(database)
        assert (result.applied, set(result.skipped), timers.dump("timers")) == ((), set(ids), before)
        assert HANDOVER.was_applied(database).applied == (() if write == HANDOVER.apply else ids)
        timers.sql("UPDATE timers SET is_on = is_on - 10 WHERE name = ?", moved)
        assert write(database).applied == ids
    assert timers.dump("timers") == untouched


def test_finding_that_went_by_itself_is_not_counted_as_fixed(install, app, monkeypatch):
    def changes(self, repair):
        app.sql("UPDATE timers SET is_on = 2 WHERE name = 'backup'")
        yield HANDOVER.as_change()

    install()
    monkeypatch.setattr(Timers, "changes", changes)
    result = fix([a_source(app.url)], apply=True, pauses=[0])
    assert ([entry.outcome for entry in result.entries.values()], result.fixed) == (["skipped"], [])
    assert app.dump("timers") == [("backup", 2), ("report", 1)]
