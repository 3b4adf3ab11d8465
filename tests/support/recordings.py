"""The snapshot that each scheduler read in each scene, so that it can be judged again without a server.

`make record` writes them anew, which any change to a reader or to its snapshot calls for.
"""

import dataclasses
import gzip
import json
from contextlib import chdir
from datetime import datetime, timedelta
from functools import cache
from pkgutil import resolve_name
from typing import get_args
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from tests.support.programs import CHECKOUT
from tests.support.scenes import DEFAULT_RELEASE, flags_of, urls_to_scan, variables_of
from unjam.base.clock import parse_duration, to_ms
from unjam.health.judge import Reading, judge
from unjam.health.parts import part_of
from unjam.model.facts import StoreHealth
from unjam.model.memory import Memory
from unjam.schedulers.bullmq import facts as bullmq
from unjam.schedulers.cap import facts as cap
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.celery import facts as celery
from unjam.schedulers.quartz import facts as quartz
from unjam.schedulers.registry import declarations, kinds
from unjam.schedulers.runlog import facts as runlog
from unjam.service.session import Session
from unjam.service.sources import load_settings

RECORDINGS = CHECKOUT / "tests" / "recordings"


def path_of(name, release):
    return RECORDINGS / f"{name}@{release}.json.gz"


@cache
def recorded():
    """Each scene with each release that it applies to."""
    files = sorted(RECORDINGS.glob("*/*.json.gz"))
    return [tuple(f"{file.parent.name}/{file.name.removesuffix('.json.gz')}".split("@")) for file in files]


def usual_release(name):
    releases = [release for scene, release in recorded() if scene == name]
    return DEFAULT_RELEASE if DEFAULT_RELEASE in releases else releases[-1]


def source_of(ready, url, folder):
    """As the command line would make it of the scene's flags and configuration."""
    flags = flags_of(ready)
    thresholds = {
        flag[2:].replace("-", "_"): parse_duration(value) for flag, value in zip(flags[::2], flags[1::2], strict=True)
    }
    (folder / "unjam.toml").write_text(ready.get("config", ""))
    with chdir(folder), patch.dict("os.environ", variables_of(url)):
        sources = load_settings(urls_to_scan(ready, url), **thresholds).sources
    return min(sources, key=lambda source: source.url.startswith("redis"))  # Of two that are joined, the database.


def record(name, release, ready, source):
    with Session(source) as session:
        errors = session.scan().sources[0].error
        assert bool(errors) == (ready.get("exit") == 2), errors
        store = session.store("redis").server.health if "redis" in session.places else None
    # CAP's snapshot also holds what the run logs were taken to show, which a replay works out again.
    snapshots = {system: rules.facts.extra for system, rules in session.rules.items()}
    snapshots |= {"cap": dataclasses.replace(snapshots["cap"], logs={})} if "cap" in snapshots else {}
    now = [rules.now for rules in session.rules.values()][-1]
    recording = msgspec.to_builtins({"ready": ready, "now": now, "store": store, "snapshots": snapshots}, str_keys=True)
    path_of(name, release).parent.mkdir(parents=True, exist_ok=True)
    path_of(name, release).write_bytes(
        gzip.compress(json.dumps(recording).replace(str(CHECKOUT), "").encode(), mtime=0)
    )


def facts_of(system, rules, snapshot, source, now, later, logs):
    """What the scheduler makes of its snapshot, if nothing in the store has changed for as long as `later`."""
    if system.startswith("bull"):
        queues = [dataclasses.replace(queue, now=queue.now + to_ms(later)) for queue in snapshot.store.queues]
        store = dataclasses.replace(snapshot.store, now=snapshot.store.now + to_ms(later), queues=queues)
        return bullmq.facts_of(dataclasses.replace(snapshot, store=store), source, rules.layout)
    if system == "celery":
        return celery.facts_of(replace(snapshot, now=snapshot.now + later))
    if system == "quartz":
        return replace(quartz.facts_of(snapshot, now + later), checked=[system])
    snapshot = dataclasses.replace(snapshot, now=snapshot.now + later)
    if system == "cap":
        return replace(cap.facts_of(Outbox(dataclasses.replace(snapshot, logs=logs), source)), checked=[system])
    return runlog.facts_of(snapshot, source)


def replay(name, release, folder, rules=None, later=None):
    """The scene's ready line, and the report on its snapshots. `rules` is filled in, by scheduler.

    With `later`, the clock is moved on by that much, and the thresholds are the default ones.
    """
    rules = {} if rules is None else rules
    recording = json.loads(gzip.decompress(path_of(name, release).read_bytes()))
    ready, now = recording["ready"], msgspec.convert(recording["now"], datetime)
    url = {"DATABASE_URL": "postgresql://scene/app", "REDIS_URL": "redis://scene"} if ready.get("scan") == [] else None
    source, parts = source_of(ready if later is None else ready | {"flags": []}, url or "redis://scene", folder), []
    store = msgspec.convert(recording["store"] or {}, StoreHealth)
    for each in (each for each in declarations() if each.name in recording["snapshots"]):
        scheduler = resolve_name(each.scheduler)
        shape = get_args(scheduler.__orig_bases__[0])[1]
        snapshot = msgspec.convert(recording["snapshots"][each.name], shape, str_keys=True)
        logs = {s.name: s.history for part in parts for s in part.facts.schedules if s.is_log}
        facts = facts_of(each.name, scheduler.rules, snapshot, source, now, later or timedelta(0), logs)
        rules[each.name] = scheduler.rules(facts, source)
        parts.append(part_of(rules[each.name], kinds(), each.name, each.title, store))
    return ready, judge(Reading(now=parts[-1].facts.now, parts=parts), Memory(), source, kinds())[0]
