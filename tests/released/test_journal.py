"""The released commit's journal opens whole, and its repairs can still be undone."""

import pytest

from tests.released.recording import SECOND

REPAIRS = (
    "free-ids", "remove-failures", "remove-not-found", "remove-dangling-ids", "release-dedup-key",
    "requeue-from-active", "requeue-from-paused", "requeue-from-nowhere", "resume", "lift-cap", "re-arm",
    "remove-schedule", "run-now", "unwedge", "revive", "extra-run", "close-run-in-mapped-table", "close-guarded-run",
)  # fmt: skip
# They hold no job, and an undo does not turn them back.
COUNTERS_AND_SIGNALS = (":events", ":marker", ":id")


def jobs_in(contents):
    return {key: value for key, value in contents.items() if value and not key.endswith(COUNTERS_AND_SIGNALS)}


def assert_undoes(installation, name, run, *arguments):
    """What the entry changed is as it was before, and nothing else in its store has changed."""
    entry = installation.entries[name]
    store, before = installation.stores[entry["store"]], installation.before_repairs(entry["store"])
    repaired = store.contents()
    expected = jobs_in(repaired | {key: before.get(key) for key in entry["changed"]})
    assert expected != jobs_in(repaired)

    done = run("undo", entry["id"], *arguments)

    assert done.returncode == 0, done.stderr
    assert jobs_in(store.contents()) == expected


def entries_by_id(done):
    return {entry["id"]: entry for entry in done.json()["entries"]}


def test_log_lists_every_entry_as_the_release_did(install, unjam, state_url):
    installation = install().load_repaired_stores_and_state(state_url)

    listed = entries_by_id(unjam.in_process("log", "--json"))

    assert listed.keys() == {entry["id"] for entry in installation.entries.values()}
    for entry in installation.log:
        if entry["action"] == "retire":
            del entry["can_undo"]  # A later release may learn how.
        assert {field: listed[entry["id"]][field] for field in entry} == entry


@pytest.mark.parametrize("name", REPAIRS)
def test_repair_is_undone(upgraded, unjam, name):
    assert_undoes(upgraded, name, unjam.in_process)


@pytest.mark.parametrize("commit", [SECOND])
def test_retry_is_undone(upgraded, unjam):
    assert_undoes(upgraded, "retry", unjam.in_process)


def test_undo_is_journalled_after_the_old_entries(install, unjam, state_url):
    installation = install().load_repaired_stores_and_state(state_url)
    repair = installation.entries["remove-failures"]["id"]

    assert_undoes(installation, "remove-failures", unjam)

    listed = entries_by_id(unjam.in_process("log", "--json"))
    undo = listed[max(listed)]
    assert undo["id"] > max(entry["id"] for entry in installation.entries.values())
    assert (undo["action"], undo["outcome"], undo["undoes"], undo["count"]) == ("undo", "undone", repair, 2)
    assert (listed[repair]["undone_by"], listed[repair]["can_undo"]) == (undo["id"], False)


@pytest.mark.parametrize("name", ["free-ids", "close-run-in-mapped-table"])
def test_repair_is_undone_by_its_journalled_url_alone(upgraded, unjam, name):
    (unjam.folder / "unjam.toml").unlink()
    assert_undoes(upgraded, name, unjam.in_process)


@pytest.mark.parametrize("found_by", ["configuration", "journal", "command line"])
@pytest.mark.parametrize(
    ("name", "options"), [("close-run-in-schema-of-url", "?schema=a"), ("unwedge-in-configured-schema", "")]
)
def test_repair_on_postgres_is_undone_in_its_own_schema(upgraded_with_tenants, unjam, name, options, found_by):
    if found_by != "configuration":
        (unjam.folder / "unjam.toml").unlink()
    url = [upgraded_with_tenants.postgres_url + options] if found_by == "command line" else []
    assert_undoes(upgraded_with_tenants, name, unjam.in_process, *url)


@pytest.mark.parametrize("name", ["wake-workers", "undone", "pruned"])
def test_entry_with_nothing_to_put_back_is_refused(upgraded, unjam, name):
    before = upgraded.redis.contents()
    assert unjam("undo", upgraded.entries[name]["id"]).returncode == 2
    assert upgraded.redis.contents() == before


def test_undo_leaves_an_id_that_is_in_use_again_and_exits_1(upgraded, unjam):
    client = upgraded.redis.client
    client.hset("bull:mail:1", mapping={"name": "newer", "timestamp": 1})

    assert unjam.in_process("undo", upgraded.entries["remove-failures"]["id"]).returncode == 1

    assert client.hget("bull:mail:1", "name") == "newer"
    assert client.zrange("bull:mail:failed", 0, -1) == ["2"]


def test_entries_that_were_cut_short_are_settled_from_their_stores(upgraded, unjam):
    listed = entries_by_id(unjam.in_process("log", "--json"))

    settled = [listed[upgraded.entries[name]["id"]] for name in ("killed-after-write", "killed-before-write")]
    assert [(entry["outcome"], entry["count"], entry["can_undo"]) for entry in settled] == [
        ("interrupted", 2, True),
        ("interrupted", 0, False),
    ]


def test_repair_that_was_cut_short_is_undone(upgraded, unjam):
    assert_undoes(upgraded, "killed-after-write", unjam.in_process)
