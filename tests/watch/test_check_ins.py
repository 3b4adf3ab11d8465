"""Check-ins, as curl, a client of Healthchecks and the manual's recipes send them."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event
from uuid import uuid4

import httpx2
import pytest
import yaml

from tests.support.nginx import nginx
from tests.support.programs import CHECKOUT, python_of
from tests.support.waiting import wait_until
from tests.watch.serving import Served
from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.model.facts import Run
from unjam.model.record import CHECK_INS, EVERYWHERE, Hearing
from unjam.service.session import scan_sources
from unjam.service.sources import load_settings
from unjam.state.run_writing import writing
from unjam.watch.check_ins import MAX_CREATED, MAX_WAITING_OF_ONE, CheckIns, Ping

KEY = "k3y-0f-the-p1ngs"
BACKUP = '[checks.backup]\nevery = "1h"\n'


def serve(unjam, config=BACKUP, *arguments, env=None, **options):
    (unjam.folder / "unjam.toml").write_text(config)
    return Served(unjam, *arguments, env={"UNJAM_PING_KEY": KEY} | (env or {}), **options)


def curl(url, *options, input=None):
    """The status and the body."""
    command = ["curl", "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}", *options, url]
    body, _, status = subprocess.run(command, input=input, capture_output=True, text=True).stdout.rpartition("\n")
    return int(status), body


def shown(unjam, name="backup"):
    return unjam.in_process("show", name, "checks", "--json").json()["job"]


def recipe(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (CHECKOUT / "docs/check-ins.md").read_text())[1]


def test_answers_are_those_of_healthchecks_also_behind_the_login_and_the_key_is_never_shown(unjam):
    served = serve(unjam, BACKUP, "--debug", env={"UNJAM_PASSWORD": "sesame"}, auth=("me", "sesame"))
    ping = f"{served.url}ping/{KEY}"
    for options in ([], ["--request", "POST"], ["--data", "done", "--header", "Origin: https://elsewhere"]):
        assert curl(f"{ping}/backup", *options, "--header", "Host: cron.internal") == (200, "OK")
    assert "ping-body-limit: 10000" in curl(f"{ping}/backup", "--head")[1].lower()
    wanted = {
        "backup/": 200, "backup/start": 200, "backup/log": 200, "backup/0": 200, "backup/255": 200, "backup/fail": 200,
        "backup/256": 400, "backup/-1": 400, "backup/done": 400, "backup/0/0": 400, "backup?rid=7": 400,
        "bakcup": 404, "bakcup/start": 404, "": 404, "%FF%00": 404, "a%20b?create=1": 400, "fresh?create=1": 201,
    }  # fmt: skip
    answers = {path: curl(f"{ping}/{path}") for path in wanted}
    assert {path: status for path, (status, _) in answers.items()} == wanted
    assert curl(f"{ping}/fresh?create=1") == curl(f"{ping}/fresh") == (200, "OK")
    assert [curl(f"{served.url}ping/{key}/backup")[0] for key in (KEY[:-1], f"{KEY}x", "%C3%A9", "")] == [404] * 4
    assert curl(f"{served.url}api/report")[0] == curl(f"{served.url}ping/../api/report", "--path-as-is")[0] - 3 == 401

    wait_until(
        lambda: (served.runs_of("backup"), served.runs_of("backup", "failed"), served.runs_of("fresh")) == (6, 2, 3)
    )
    pages = [served.http.get(path).text for path in ("", "api/report", "metrics")]
    assert KEY not in "".join([served.log, str(answers), served.page_of("backup"), *pages])
    assert KEY.encode() not in unjam.state.read_bytes()


def test_check_ins_are_off_without_a_key(unjam):
    (unjam.folder / "unjam.toml").write_text(BACKUP)
    served = Served(unjam)
    assert [curl(f"{served.url}ping/{key}/backup")[0] for key in ("", KEY)] == [404, 404]
    assert (served.job("backup")["status"], "UNJAM_PING_KEY" in served.job("backup")["to_prove"]) == ("unproved", True)


def test_ping_that_was_answered_outlasts_a_kill_and_a_repeat_counts_once(unjam):
    served, first, second = serve(unjam), uuid4(), uuid4()
    paths = [f"start?rid={first}", f"start?rid={second}", f"start?rid={first}", *[f"3?rid={second}"] * 2]
    for path in (*paths, f"start?rid={second}", *[f"0?rid={first}"] * 2):
        assert curl(f"{served.url}ping/{KEY}/backup/{path}", "--data", "postgres://app:hunter2@db refused")[0] == 200
    served.process.kill()
    job = shown(unjam)
    assert [(run["id"], run["outcome"], run["attempts"]) for run in job["runs"]] == [
        (str(first), "succeeded", None),
        (str(second), "failed", None),
    ]
    assert job["runs"][0]["duration"] > job["runs"][1]["duration"] > 0
    assert job["runs"][1]["error"] == "Exit status 3: postgres://app:***@db refused"
    assert b"hunter2" not in unjam.state.read_bytes()


def test_silent_check_is_alerted_once_and_recovers_only_with_a_success(unjam, receiver):
    served = serve(unjam, '[checks.backup]\nevery = "1s"\ngrace = "1s"\ndeadline = "1s"', "--alert", receiver.url)
    wait_until(lambda: receiver.alerts)
    assert "backup has not succeeded" in receiver.alerts[0]["title"]
    curl(f"{served.url}ping/{KEY}/backup/start")
    served.wait_for_rounds(4)
    assert receiver.types == ["failure"]
    wait_until(lambda: curl(f"{served.url}ping/{KEY}/backup") and len(receiver.alerts) > 1, interval=0.3)
    assert receiver.types == ["failure", "success"]


def test_huge_body_is_cut_and_a_flood_holds_up_no_round(unjam):
    served = serve(unjam)
    url = f"{served.url}ping/{KEY}/backup"
    assert curl(f"{url}/fail", "--data-binary", "@-", input="a line of output\n" * 300_000) == (200, "OK")
    assert len(shown(unjam)["errors"][0]["stack"]) <= 61
    is_over = False

    def flood(_):
        with httpx2.Client(trust_env=False, timeout=60) as client:
            return [client.get(url).status_code for _ in iter(lambda: is_over, True)]

    with ThreadPoolExecutor(8) as clients:
        answers = clients.map(flood, range(8))
        try:
            served.wait_for_rounds(4)
        finally:
            is_over = True
        statuses = [status for each in answers for status in each]
    assert set(statuses) == {200}
    wait_until(lambda: served.runs_of("backup") == len(statuses))


def test_flood_of_one_check_is_refused_and_leaves_room_for_the_others(state):
    check_ins, run = CheckIns(state, ["noisy", "quiet"], timedelta(seconds=1)), Run(outcome="succeeded", ended=utcnow())
    answers = [check_ins.take(Ping(slug, run)) for slug in [*["noisy"] * (MAX_WAITING_OF_ONE + 5), "quiet"]]
    assert [answer.result() for answer in answers if answer.done()] == ["flood"] * 5
    assert not answers[-1].done()


def test_pings_create_no_more_checks_than_the_limit(any_state):
    check_ins, stopping = CheckIns(any_state, [], timedelta(seconds=1)), Event()
    answers = [check_ins.take(Ping(f"job-{n}", None, may_create=True)) for n in (*range(MAX_CREATED + 1), 0)]
    stopping.set()
    check_ins.run(stopping)
    assert [answer.result() for answer in answers] == [*["created"] * MAX_CREATED, "too many checks", "stored"]


@pytest.mark.parametrize(("runs", "schedule"), [(19, None), (20, "about every 10m")])
def test_rhythm_of_a_created_check_is_learned(state, runs, schedule):
    times = [utcnow() - timedelta(minutes=10 * ago, seconds=5) for ago in reversed(range(runs))]
    with writing(state, CHECK_INS, CHECK_INS) as changes:
        told = [Run(id=str(number), outcome="succeeded", ended=at) for number, at in enumerate(times)]
        changes.add({"sync": told})["sync"].note(is_created=True)
        changes.set_hearing(Hearing(at=utcnow(), since={EVERYWHERE: times[0]}, until=utcnow()))
    (job,) = scan_sources(load_settings(["checks"]).sources).jobs
    assert (job.name, job.schedule, job.status) == ("sync", schedule, "ok")


@pytest.mark.parametrize("proxy_pass", ["{url}", "{url}/"], ids=["kept", "stripped"])
def test_client_of_healthchecks_works_under_a_sub_path(unjam, proxy_pass):
    served = serve(unjam, BACKUP, "--public-url", "https://ops.example.com/unjam")
    program = """if True:
        import sys, healthchecks_io as hc
        client = hc.Client(api_key="unused", ping_key=sys.argv[2], ping_url=sys.argv[1])
        print(client.start_ping(slug="backup"), client.success_ping(slug="backup", data="done"))
        print(client.fail_ping(slug="backup", data="disk full"), client.exit_code_ping(2, slug="backup"))
        try:
            client.success_ping(slug="bakcup")
        except hc.CheckNotFoundError:
            print("not found")"""
    with nginx(f"location /unjam/ {{ proxy_pass {proxy_pass.format(url=served.url.rstrip('/'))}; }}") as url:
        command = [python_of("healthchecks"), "-c", program, f"{url}/unjam/ping/", KEY]
        said = subprocess.run(command, capture_output=True, text=True, env={"NO_PROXY": "*"})
    assert said.stdout == "(True, 'OK') (True, 'OK')\n" * 2 + "not found\n", said.stderr
    assert [run["error"] for run in shown(unjam)["runs"]] == ["Exit status 2", "disk full", None]


def commands_of_the_manual():
    crontab = recipe("crontab").splitlines()[1].split(maxsplit=5)[5]
    (container,) = yaml.safe_load(recipe("yaml"))["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    return {"cron": crontab, "kubernetes": container["command"][2]}


@pytest.mark.parametrize("way", ["cron", "kubernetes"])
def test_recipe_of_the_manual_reports_a_success_and_a_failure(unjam, way):
    served, backup, command = serve(unjam), unjam.folder / "backup", commands_of_the_manual()[way]
    assert "%" not in command  # cron would end the line there.
    for script in ("echo done", "echo starting; echo 'No space left on device' >&2; exit 28"):
        backup.write_text(f"#!/bin/sh\n{script}\n")
        backup.chmod(0o755)
        env = {"PATH": os.environ["PATH"], "PING": f"{served.url}ping/{KEY}"}
        subprocess.run(["/bin/sh", "-c", command.replace("/usr/local/bin/backup", str(backup))], env=env, check=False)
    failed, succeeded = shown(unjam)["runs"]
    assert failed["error"] == "Exit status 28" + ": starting No space left on device" * (way == "cron")
    assert (succeeded["outcome"], succeeded["duration"] > 0) == ("succeeded", True)


@pytest.mark.soak
def test_job_listener_of_the_manual_gives_quartz_its_outcomes(unjam, postgres_url, monkeypatch):
    from tests.scenes.quartz import lib
    from tests.support.ports import free_port

    (unjam.folder / "CheckIn.java").write_text(recipe("java"))
    subprocess.run([f"{lib.JAVA}c", "-proc:none", "-cp", lib.CLASSPATH, "CheckIn.java"], cwd=unjam.folder, check=True)
    port, jobs = free_port(), ("import-orders", "sync", "muted")
    monkeypatch.setenv("DATABASE_URL", postgres_url)
    monkeypatch.setenv("PING", f"http://127.0.0.1:{port}/ping/{KEY}")
    checks = "".join(f'[checks.{job.replace("muted", "other")}]\nsource = "erp"\njob = "{job}"\n' for job in jobs)
    try:
        node = lib.Node("one", clustered=False)
        node.do("listener", folder=unjam.folder, name="CheckIn")
        for job in (*jobs, "plain"):
            node.schedule(job, millis=100)
        node.do("start")
        source = f'[sources.erp]\nurl = "{postgres_url}"\ngrace = "3s"\ndeadline = "3s"\nlag = "0s"\n'
        served = serve(unjam, source + checks, "--port", port)
        wait_until(lambda: served.job("import-orders")["status"] == served.job("sync")["status"] == "ok")
        node.do("job", name="sync", type="Plain", millis=0, throws="always")
        wanted = {("exhausted-retries", "sync"), ("missed-run", "muted")}
        wait_until(lambda: {(finding["kind"], finding["job"]) for finding in served.findings()} == wanted)
        assert served.job("sync")["last_error"] == "org.quartz.JobExecutionException: the job failed"
        assert (served.job("plain")["proof"], "JobListener" in served.job("plain")["to_prove"]) == ("start", True)
        served.stop()
        assert lib.ticks("import-orders")  # The job still runs while unjam is down.
    finally:
        lib.kill_nodes()
        lib.runs.clear()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('[checks."a b"]', "letters, digits, - and _"),
        ('[checks.a]\njob = "x"', "source and job together"),
        ('[checks.a]\nsource = "erp"\njob = "x"', "names the source 'erp'"),
        ('[sources.s]\nurl = "redis://x"\n[checks.a]\nsource = "s"\njob = "x"\nevery = "1h"', "put every under"),
        ('[checks.a]\ncron = "61 * * * *"', "61"),
        ('[checks.a]\nevry = "1h"', "evry"),
        ('[serve]\nping_key = "a/b"', "part of a URL"),
    ],
)
def test_mistake_in_a_check_is_named(tmp_path, config, message):
    (tmp_path / "unjam.toml").write_text(config)
    with pytest.raises(UnjamError, match=message):
        load_settings((), tmp_path / "unjam.toml")
