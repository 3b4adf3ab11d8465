"""The facts that each scheduler read in each scene, so that they can be judged again without a server.

`make record` writes them anew, which any change to the facts' types or to a reader calls for.
"""

import gzip
import json
from contextlib import chdir
from pkgutil import resolve_name
from typing import get_args
from unittest.mock import patch

import msgspec

from tests.support.programs import CHECKOUT
from tests.support.scenes import DEFAULT_RELEASE, flags_of, urls_to_scan, variables_of
from unjam.base.clock import parse_duration
from unjam.health.judge import judge, report_on
from unjam.model.facts import Facts
from unjam.schedulers.registry import declarations, kinds
from unjam.service.session import Session
from unjam.service.sources import load_settings

RECORDINGS = CHECKOUT / "tests" / "recordings"


def path_of(name, release):
    return RECORDINGS / f"{name}@{release}.json.gz"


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
        error = session.scan().sources[0].error
    assert not error, error
    facts = {system: msgspec.to_builtins(rules.facts, str_keys=True) for system, rules in session.rules.items()}
    text = json.dumps({"ready": ready, "facts": facts}).replace(str(CHECKOUT), "")
    path_of(name, release).parent.mkdir(parents=True, exist_ok=True)
    path_of(name, release).write_bytes(gzip.compress(text.encode(), mtime=0))


def replay(name, release, folder, rules=None):
    """The scene's ready line, and the report on its recorded facts. `rules` is filled in, by scheduler."""
    rules = {} if rules is None else rules
    recording = json.loads(gzip.decompress(path_of(name, release).read_bytes()))
    source, parts = source_of(recording["ready"], "redis://scene", folder), []
    for declaration in (each for each in declarations() if each.name in recording["facts"]):
        scheduler = resolve_name(declaration.scheduler)
        extra = get_args(scheduler.__orig_bases__[0])[1]
        facts = msgspec.convert(recording["facts"][declaration.name], Facts[extra], str_keys=True)
        rules[declaration.name] = scheduler.rules(facts, source)
        parts.append(judge(rules[declaration.name], kinds(), declaration.name, declaration.title))
    return recording["ready"], report_on(source, parts, kinds(), parts[-1].facts.now)
