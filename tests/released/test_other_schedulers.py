"""The released repairs of Bull, Celery and Quartz can still be undone. scripts/record_release_scenes.py made them."""

import json

import pytest

from tests.released.installation import without_removed
from tests.released.recording import RECORDINGS, SECOND, Addresses, moved, read
from tests.released.stores import RedisStore, SqliteStore
from tests.released.test_journal import jobs_in

SLOW = {"celery-extra-row"}  # Its undo gives beat seven seconds to say that it has sent the run.
SCENES = [
    pytest.param(file.stem, marks=[pytest.mark.soak] * (file.stem in SLOW))
    for file in sorted((RECORDINGS / SECOND / "scenes").glob("*.json"))
]
# It only ever rises, to make beat reload.
RELOAD_SIGNAL = "django_celery_beat_periodictasks 1"


def comparable(contents):
    """A message that is put back is the same JSON, though not the same text."""
    contents = jobs_in(contents | {RELOAD_SIGNAL: None})
    if "unacked" in contents:
        contents["unacked"] = {tag: json.loads(message) for tag, message in contents["unacked"][1].items()}
    return contents


@pytest.mark.parametrize("name", SCENES)
def test_repair_is_listed_and_undone(unjam, redis_server, name):
    stores = {"redis": RedisStore(redis_server.client), "sqlite": SqliteStore(unjam.folder.resolve() / "app.db")}
    here = redis_server.url.removeprefix("redis://"), str(stores["sqlite"].path)
    scene = moved(read(SECOND, f"scenes/{name}"), (Addresses.redis, Addresses.sqlite), here)
    SqliteStore(unjam.state).fill(read(SECOND, "state")["schema"], scene["state"])
    for kind, store in stores.items():
        store.fill(scene["sqlite_schema"], without_removed(scene[f"{kind}_before"] | scene[f"{kind}_changes"]))
    before = [comparable(scene[f"{kind}_before"]) for kind in stores]
    assert [comparable(store.contents()) for store in stores.values()] != before

    listed = unjam.in_process("log", "--json").json()["entries"]
    for entry, recorded in zip(listed, scene["log"], strict=True):
        assert {field: entry[field] for field in recorded} == recorded
        done = unjam.in_process("undo", entry["id"])
        assert done.returncode == 0, done.stdout + done.stderr

    assert [comparable(store.contents()) for store in stores.values()] == before
