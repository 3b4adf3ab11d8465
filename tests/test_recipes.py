"""The commands in deploy/ run as they are written there, but on a free loopback port."""

import configparser
import os
import shlex

import httpx2
import pytest
import yaml

from tests.schedulers.bullmq.staging import stage
from tests.support.command import UNJAM, Unjam
from tests.support.ports import free_port
from tests.support.programs import CHECKOUT
from tests.support.waiting import wait_until

DEPLOY = CHECKOUT / "deploy"


def container_in(name, *path):
    part = next(yaml.safe_load_all((DEPLOY / name).read_text()))
    for key in (*path, "spec", "template", "spec", "containers", 0):
        part = part[key]
    return part


def command_of_the_unit():
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "unjam.service")
    return shlex.split(unit["Service"]["ExecStart"])[1:]


@pytest.fixture
def secret(redis_server):
    stage(redis_server.url, "await schedule(queue('cron'), 'report', daily(3));")
    return {"REDIS_URL": redis_server.url}


def test_the_checks_pass_until_a_deployment_loses_a_schedule(secret, redis_server, unjam, tmp_path):
    check = Unjam(tmp_path, program=DEPLOY / "check-deployment.sh")
    env = secret | {"PATH": f"{UNJAM.parent}{os.pathsep}{os.defpath}", "WAIT": "1"}
    cron_job = container_in("cronjob.yaml", "spec", "jobTemplate")["args"]
    unjam.in_process("init", env=secret)
    assert check("--fail-on", "critical", env=env).returncode == 0

    redis_server.client.flushall()
    failed = check("--fail-on", "critical", env=env)
    assert (failed.returncode, failed.stdout.count("missing-schedule")) == (1, 1)
    assert unjam.in_process(*cron_job, env=secret).returncode == 1


@pytest.mark.parametrize("recipe", ["deployment", "unit"])
def test_the_watch_starts_and_answers_its_probes(recipe, secret, unjam):
    container, port = container_in("deployment.yaml"), free_port()
    arguments = container["args"] if recipe == "deployment" else command_of_the_unit()
    local = [{"8377": port, "0.0.0.0": "127.0.0.1"}.get(word, word) for word in arguments]
    server = unjam.start(*local, env=secret | {"UNJAM_PASSWORD": "a long password"})

    def answers(probe):
        assert server.poll() is None, server.communicate()
        try:
            return httpx2.get(f"http://127.0.0.1:{port}{probe['httpGet']['path']}", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    wait_until(lambda: answers(container["readinessProbe"]) and answers(container["livenessProbe"]), timeout=60)
    server.terminate()
    assert server.wait(60) == 0
