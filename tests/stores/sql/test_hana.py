"""No HANA server is at hand, so these check the SQL that is compiled for one."""

import re
from datetime import UTC, datetime

import pytest
from sqlalchemy import create_engine

from tests.stores.sql.store import OUTBOX, ago
from unjam.schedulers.cap.queries import Messages
from unjam.schedulers.runlog import queries
from unjam.schedulers.runlog.finding_logs import PIPELINE_LOG
from unjam.schedulers.runlog.log import Log
from unjam.stores.sql.backends.hana import Hana
from unjam.stores.sql.database import Database
from unjam.stores.sql.edits import Edit, Edits, encode_values, holds
from unjam.stores.sql.tables import Table

NOW = datetime(2026, 3, 10, tzinfo=UTC).replace(tzinfo=None)
COLUMNS = "ID TIMESTAMP TARGET MSG ATTEMPTS PARTITION LASTERROR LASTATTEMPTTIMESTAMP STATUS TASK APPID"
MESSAGES = Messages(Table("A1B2", "CDS_OUTBOX_MESSAGES", tuple(COLUMNS.split())), Hana())
LOG = Log(Table("A1B2", "IMS_PIPELINELOG", tuple(map(str.upper, PIPELINE_LOG.columns))), PIPELINE_LOG, Hana())
IS_LATE = MESSAGES.is_late(NOW)
STATEMENTS = {
    "schedules": MESSAGES.schedules_and_runs(),
    "oldest": MESSAGES.oldest(IS_LATE),
    "by id": MESSAGES.by_id(["x"]),
    "groups": MESSAGES.row_groups(IS_LATE),
    "members": MESSAGES.with_attempts(10, ""),
    "totals": queries.totals(LOG, ago("0s"), [NOW, NOW]),
    "open runs": queries.open_runs(LOG),
    "failures": queries.failures(LOG, [NOW], [NOW]),
    "sequences": queries.sequences(LOG, ["x"]),
}


def compiled(statement):
    dialect = create_engine("hana+hdbcli://").dialect
    return " ".join(str(statement.compile(dialect=dialect, compile_kwargs={"render_postcompile": True})).split())


@pytest.mark.parametrize("name", STATEMENTS)
def test_statement_quotes_its_names_and_uses_nothing_that_hana_lacks(name):
    sql = compiled(STATEMENTS[name])
    assert re.search(r'FROM "A1B2"\."(CDS_OUTBOX_MESSAGES|IMS_PIPELINELOG)"', sql)
    assert not re.search(
        r'(?i)(?<!")\b(timestamp|partition(?! BY)|true|false)\b|split_part|json_extract|xmax|FOR UPDATE', sql
    )
    assert not re.search(r"(THEN|ELSE) \?|GROUP BY [^)]*\?.* LIMIT", sql), "HANA cannot type such a parameter"


def test_large_texts_are_grouped_by_a_json_value_and_never_as_they_are():
    assert """json_value("A1B2"."IMS_PIPELINELOG"."METADATA", '$.jobName') AS job""" in compiled(STATEMENTS["totals"])
    assert """json_value("A1B2"."CDS_OUTBOX_MESSAGES"."MSG", '$.event') AS event""" in compiled(STATEMENTS["groups"])


def test_guard_of_a_write_allows_for_the_seventh_digit_of_a_timestamp():
    edit = Edit("x", encode_values({"ID": "x", "TIMESTAMP": NOW}), {"STATUS": "processing"}, {"STATUS": None})
    sql = compiled(holds(MESSAGES.table, edit, edit.before)).replace('"A1B2"."CDS_OUTBOX_MESSAGES".', "")
    assert sql == '"ID" = ? AND "TIMESTAMP" > ? AND "TIMESTAMP" < ? AND "STATUS" = ?'


def test_write_needs_no_row_count_from_the_driver(postgres):
    row = postgres.schedule("import", ago("2h"), status="processing")
    database = Database(postgres.url)
    with database.writing() as connection:
        connection.dialect.supports_sane_rowcount = False
    release = Edits(None, OUTBOX.lower(), [Edit(row, {"id": row}, {"status": "processing"}, {"status": None})])
    assert [release.apply(database).applied for _ in range(2)] == [(row,), ()]
