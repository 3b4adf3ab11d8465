"""Stages the scenes with the real libraries, and records the facts that unjam reads in them.

usage: python -m scripts.record_scenes [PATTERN]
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.schedulers.quartz.store import dump_tables
from tests.support.recordings import path_of, record, source_of
from tests.support.scenes import SYSTEMS, Scene, SceneDoesNotApply, releases_of, scene_names, store_for

LANES = 4


def record_scene(name: str, release: str) -> str | None:
    """What went wrong, if anything."""
    try:
        with (
            TemporaryDirectory() as folder,
            patch.dict("os.environ", UNJAM_STATE=f"{folder}/state.db"),
            store_for(name, Path(folder)) as url,
            Scene(name, url, release) as scene,
        ):
            record(name, release, scene.ready, source_of(scene.ready, url, Path(folder)))
            if name.startswith("quartz/"):
                dump_tables(name, scene.ready, url)
    except SceneDoesNotApply:
        path_of(name, release).unlink(missing_ok=True)
    except Exception as error:
        return f"{name}@{release}: {error!r}"
    return None


if __name__ == "__main__":
    every = [(name, release) for system in SYSTEMS for name in scene_names(system) for release in releases_of(system)]
    wanted = [pair for pair in every if re.search("".join(sys.argv[1:]), "@".join(pair))]
    with ProcessPoolExecutor(LANES) as lanes:
        problems = list(filter(None, lanes.map(record_scene, *zip(*wanted, strict=True))))
    sys.exit("\n".join(problems) or None)
