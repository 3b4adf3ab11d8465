"""The stores of real applications, loaded from their captures and scanned with the default thresholds."""

import os

import pytest

from tests.schedulers.test_scenes import Play
from tests.support.programs import postgres_folder
from tests.support.scenes import Scene, scene_names


@pytest.mark.parametrize("name", scene_names("apps"))
def test_capture_shows_its_fault_and_no_other(name, redis_server, postgres_url, unjam):
    stores = {"REDIS_URL": redis_server.url, "DATABASE_URL": postgres_url}
    with Scene(name, stores, env={"PATH": f"{postgres_folder()}{os.pathsep}{os.defpath}"}) as staged:
        Play(staged, stores, unjam).scan_and_repair()
