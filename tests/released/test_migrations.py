"""The migrations since schema 4, on the released tables with rows that the recordings do not have."""

import json
from datetime import datetime

import pytest
from msgspec import msgpack
from sqlalchemy import MetaData, text

from tests.released.recording import FIRST, SECOND, handle_of, read
from tests.released.stores import PostgresStore, SqliteStore, packed, unpacked
from unjam.settings.source import Source
from unjam.state.database import open_state
from unjam.state.decisions import Decisions
from unjam.state.history import History
from unjam.state.incidents import Incidents
from unjam.state.journal import Journal
from unjam.state.stores import source_handles, store_handles

pytestmark = pytest.mark.live

ERROR = "login(password='Sekret') failed"
# The URL and the address of an entry in schema 4, and its address today.
ADDRESSES = [
    ("mysql://app:***@db/shop", "db/shop", "db:3306/shop"),
    ("mysql://app:***@db:3306/shop", "db:3306/shop", "db:3306/shop"),
    ("mariadb://db/app", "db/app/shop", "db:3306/app/shop"),
    ("mysql://db/shop and redis://cache", "db/shop", "db:3306/shop"),
    ("postgres://db/shop?schema=eu", "db:5432/shop/eu", "db:5432/shop/eu"),
    ("postgres://db/shop?currentSchema=eu", "db:5432/shop/currentSchema=eu", "db:5432/shop/eu"),
    ("postgres:///shop?host=/run/pg", "shop/host=/run/pg/eu", "/run/pg:5432/shop/eu"),
    ("postgres:///shop?host=***&host=***", "shop/host=a:5432/host=b:5433", "a:5432,b:5433/shop"),
    ("redis://:***@cache?db=2", "cache:6379/db=2", "cache:6379/2"),
    ("unix:///run/redis.sock", "run/redis.sock", "/run/redis.sock"),
    ("redis+sentinel://b,a/main/0", "b,a:6379/main/0", "a:26379,b:26379/main"),
    ("sqlite:///app.db", "/srv/app.db", "/srv/app.db"),
    ("redis://***", "somewhere", "somewhere"),
]


@pytest.fixture
def migrated(state_url, tmp_path, monkeypatch):
    """Gives today's state for these rows of a release."""

    def migrate(rows, commit=SECOND):
        state = read(commit, "state")
        rows = {key: row for key, row in state["rows"].items() if key.startswith("unjam_schema")} | rows
        if state_url:
            monkeypatch.setenv("UNJAM_STATE", state_url)
            PostgresStore(state_url).fill(state["schema_on_postgres"], rows)
        else:
            SqliteStore(tmp_path / "state.db").fill(state["schema"], rows)
        return open_state()

    return migrate


def recorded(table, commit=SECOND):
    return {key: row for key, row in read(commit, "state")["rows"].items() if key.startswith(f"unjam_{table} ")}


def one_of(table, **values):
    return next(iter(recorded(table).values())) | values


def with_record(row, **fields):
    return row | {"record": json.dumps(json.loads(row["record"]) | fields)}


def history_of(*stores):
    return {f"unjam_jobs {store}": one_of("jobs", store=store) for store in stores}


def test_entries_and_their_incidents_get_todays_address(migrated):
    rows = {
        f"unjam_entries {number}": one_of("entries", id=number, url=url, address=address)
        for number, (url, address, _) in enumerate(ADDRESSES, 1)
    }
    incident = with_record(one_of("incidents"), address="db/shop")

    state = migrated(rows | {"unjam_incidents 1": incident})

    assert [entry.address for entry in reversed(Journal(state).latest())] == [today for *_, today in ADDRESSES]
    assert Incidents(state).with_id(incident["id"]).address == "db:3306/shop"


@pytest.mark.parametrize(("then", "now"), [("db", "db"), ("db", "db:3306"), ("db:3306", "db")])
def test_history_is_found_in_either_spelling_and_stays_found(migrated, then, now):
    store = handle_of(f"{then}/shop", ["mail"], [])
    incident = with_record(one_of("incidents", store=store), address=f"{then}/shop")
    state = migrated(history_of(store) | {"unjam_incidents 1": incident})

    for host in (now, "db:3306", "DB"):
        assert store_handles(state, [Source(name="shop", url=f"mysql://{host}/shop", queues=("mail",))]) == [store]
    assert Incidents(state).with_id(incident["id"]).address == "db:3306/shop"
    whole = [Source(name="shop", url="mysql://db/shop")]
    assert store_handles(state, whole) == source_handles(whole) != [store]


def test_two_sources_that_were_two_stores_each_keep_their_history(migrated):
    hosts = "db", "db:3306"
    stores = [handle_of(f"{host}/shop", [], []) for host in hosts]
    state = migrated(history_of(*stores))

    sources = [Source(name=f"on {host}", url=f"mysql://{host}/shop") for host in hosts]
    assert store_handles(state, sources) == store_handles(state, sources) == stores


def test_schema_in_a_url_does_not_take_the_history_of_the_source_without_one(migrated):
    state = migrated(history_of(store := handle_of("db:5432/shop", [], [])))

    sources = [Source(name="eu", url="postgres://db/shop?schema=eu"), Source(name="all", url="postgres://db/shop")]
    assert store_handles(state, sources) == [source_handles(sources)[0], store]


def test_archives_gain_their_fields_and_a_damaged_one_is_left(migrated):
    rows = recorded("entries", FIRST) | recorded("batches", FIRST) | (archives := recorded("archives", FIRST))
    damaged = next(iter(archives))
    rows[damaged] = rows[damaged] | {"archive": packed(b"\xc1")}

    with migrated(rows, FIRST).connect() as connection:
        after = dict(connection.execute(text("SELECT batch_id, archive FROM unjam_archives")).all())

    assert bytes(after.pop(rows[damaged]["batch_id"])) == b"\xc1"
    writes = set()
    for batch, stored in after.items():
        expected = msgpack.decode(unpacked(archives[f"unjam_archives {batch}"]["archive"]))
        if "witness" in expected:
            expected["witness"]["history"] = None
        if expected.get("write") == "rearm":
            expected["items"][0] |= {"offset": 0, "is_counted": True}
        assert msgpack.decode(stored) == expected
        writes.add(expected.get("write"))
    assert writes > {"rearm", "remove_record", None}


def test_secrets_that_the_watcher_stored_are_masked(migrated):
    seen = one_of("last_seen")
    finding = json.loads(seen["record"])["findings"][0] | {"details": [ERROR], "evidence": {"reason": ERROR}}
    incident = one_of("incidents", words=f"feed fails {ERROR} feed".casefold(), is_confirmed=1)
    rows = {
        "unjam_jobs 1": with_record(one_of("jobs"), last_error=ERROR),
        "unjam_last_seen 1": with_record(seen, findings=[finding]),
        "unjam_incidents 1": with_record(incident, description={"headline": "feed fails", "details": [ERROR]}),
        "unjam_notices 1": with_record(one_of("notices"), lines=[ERROR]),
    }

    state = migrated(rows)

    (tables := MetaData()).reflect(state)
    with state.connect() as connection:
        for name in rows:
            stored = str(connection.execute(tables.tables[name.split()[0]].select()).mappings().all())
            assert ("***" in stored, "sekret" in stored.lower()) == (True, False), name
    assert [each.id for each in Incidents(state).latest(["login"])] == [incident["id"]]


def test_remembered_success_counts_as_one_that_the_store_has_shown(migrated):
    rows = recorded("jobs")
    state = migrated(rows)
    jobs = [
        job for store in {row["store"] for row in rows.values()} for job in History(state, store).memory().jobs.values()
    ]
    assert any(job.last_success for job in jobs)
    assert [job.kept_success for job in jobs] == [job.last_success for job in jobs]


def test_held_up_schedules_and_the_snooze_of_a_job_go_by_their_keys(migrated):
    known = next(row for row in recorded("jobs").values() if json.loads(row["record"]).get("queue"))
    job, at = json.loads(known["record"]), "2026-01-05T12:00:00Z"
    fault = {"kind": "no-worker", "level": "critical", "queue": job["queue"], "findings": ["d61ab6e9"], "appeared": at}
    fault |= {"stopped": [job["name"], "plain"], "owed_runs": {job["key"]: {"since": at}}}
    incident = with_record(one_of("incidents", store=known["store"]), faults={"old": fault}, phase="continued")
    snooze = with_record(one_of("snoozes", store=known["store"]), marks=[handle_of("job", job["queue"], job["name"])])
    state = migrated({"unjam_jobs 1": known, "unjam_incidents 1": incident, "unjam_snoozes 1": snooze})

    opened = Incidents(state).with_id(incident["id"])
    assert (opened.kind, opened.jobs, opened.phase) == ("no-worker", [job["name"], "plain"], "victim")
    assert opened.open_work == {job["key"], f"queue {job['queue']}"}
    assert opened.faults[job["key"]].owed_since == datetime.fromisoformat(at)
    [kept] = Decisions(Journal(state)).snoozes_in_force(known["store"], datetime.fromisoformat(at))
    assert (kept.work, kept.incident) == ({job["key"]}, "")
