"""Vendure's mapping: on real workers in several time zones, and on the rows that they left."""

import json
from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest

from tests.apps.application import ERROR
from tests.apps.vendure import SHOP, Vendure
from tests.schedulers.mapped.captures import load, record, set_clock
from tests.schedulers.mapped.python_programs import alarms
from tests.support.programs import node_binary
from tests.support.waiting import wait_until
from unjam.plugin.conformance import check_store

INDEX = "clean-job-queue-index"
RETURNS = [f"returns-{what}" for what in ("nothing", "null-error", "error-count", "error-list", "more-than-error")]
STATUSES = dict.fromkeys(("close-ledger", *RETURNS), "ok") | {"throws": "failing", "times-out": "failing"}
FAULTS = {("exhausted-retries", "throws"), ("exhausted-retries", "times-out")}
DOWN = ("scheduler-down", None)
# By the name of their capture: the zones of the worker and of the database.
ZONES = {
    "utc": ("UTC", "UTC"),
    "chicago": ("America/Chicago", "UTC"),
    "tokyo": ("Asia/Tokyo", "America/Chicago"),
    "kathmandu": ("Asia/Kathmandu", "Asia/Kathmandu"),
}
SECOND, MINUTE, HOUR, DAY = (timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days"))


class Shop(Vendure):
    """With all the tasks of its file, on a database that is given."""

    def __init__(self, folder, url, zone, uses_bullmq=True):
        super().__init__(folder)
        self.database_url, self.zone, self.uses_bullmq = url, zone, uses_bullmq

    @property
    def environment(self):
        sql_queue = {} if self.uses_bullmq else {"SHOP_REDIS_PORT": ""}
        return super().environment | {"TZ": self.zone, "SHOP_MORE_TASKS": "1"} | sql_queue

    def migrate(self):
        self.run(node_binary(), SHOP, "tables")


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True) as database:
        for statement in statements:
            database.execute(statement)


def set_zone(url, zone):
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET timezone = '{zone}'")


def scan(unjam, *urls, crons=None):
    """`crons` are declared in its settings, by task."""
    jobs = "".join(f'[sources.shop.jobs.{task}]\ncron = "{cron}"\n' for task, cron in (crons or {}).items())
    (unjam.folder / "unjam.toml").write_text(f"[sources.shop]\nurls = {json.dumps(urls)}\n{jobs}")
    return unjam.in_process("scan", "--json").json()


def statuses(report, names=STATUSES):
    return {job["name"]: job["status"] for job in report["jobs"] if job["name"] in names}


def every_minute(*tasks):
    return dict.fromkeys(tasks, "* * * * *")


def check_first_runs(shop, unjam, crons):
    wait_until(lambda: statuses(scan(unjam, shop.database_url, crons=crons)) == STATUSES, 200, interval=3)
    for urls in ([shop.database_url], shop.urls[: 1 + shop.uses_bullmq]):
        report = scan(unjam, *urls, crons=crons)
        assert alarms(report) == FAULTS
        assert statuses(report, ["hangs"]) == {"hangs": "running"}
        assert {finding["evidence"]["failed_reason"] for finding in report["findings"]} == {ERROR, "Task timed out"}
    assert shop.runs("succeeded")


def check_death(shop, unjam, crons=None):
    wait_until(lambda: DOWN in alarms(scan(unjam, shop.database_url, crons=crons)), 200, interval=5)
    assert "ok" not in statuses(scan(unjam, shop.database_url, crons=crons)).values()


@pytest.mark.soak
def test_workers_in_any_zone_show_their_faults_and_their_death(postgres_server, tmp_path, unjam):
    with ExitStack() as stack:
        shops = {}
        for name, (of_worker, of_database) in ZONES.items():
            set_zone(url := stack.enter_context(postgres_server.database()), of_database)
            shops[name] = stack.enter_context(Shop(tmp_path / name, url, of_worker))
        for name, shop in shops.items():
            check_first_runs(shop, unjam, every_minute(*STATUSES))
            record(shop.database_url, f"vendure-{name}", ["scheduled_task_record"])
            check_store("vendure", shop.database_url, finds=["exhausted-retries"], private=["card 4242"])
        for shop in shops.values():
            shop.kill_scheduler()
        for shop in shops.values():
            check_death(shop, unjam)
            assert DOWN in alarms(scan(unjam, *shop.urls))

        restarted = shops["chicago"]
        restarted.start()
        wait_until(lambda: DOWN not in alarms(scan(unjam, *restarted.urls)), 200, interval=3)


@pytest.mark.soak
@pytest.mark.parametrize(("brand", "uses_bullmq"), [("mysql", 1), ("mariadb", 1), ("sqlite", 1), ("postgres", 0)])
def test_other_databases_and_the_sql_job_queue(brand, uses_bullmq, database_of, tmp_path, unjam):
    with Shop(tmp_path / "shop", database_of(brand), "Asia/Tokyo", uses_bullmq) as shop:
        check_first_runs(shop, unjam, crons := every_minute(*STATUSES))
        shop.kill_scheduler()
        check_death(shop, unjam, None if uses_bullmq else crons)


class Capture:
    """Its clock stands at the tick of its runs, and its database has the zone in which they were made."""

    def __init__(self, url, unjam, name):
        self.url, self.unjam = url, unjam
        load(url, f"vendure-{name}")
        set_zone(url, ZONES[name][1])
        with psycopg.connect(url) as database:
            tick = """SELECT date_trunc('minute', CAST("updatedAt" AS timestamptz)) FROM scheduled_task_record"""
            [self.tick] = database.execute(f"""{tick} WHERE "taskId" = 'close-ledger'""").fetchone()

    def keep(self, *tasks):
        execute(self.url, f"""DELETE FROM scheduled_task_record WHERE "taskId" <> ALL (ARRAY{list(tasks)})""")

    def change(self, task, assignment):
        execute(self.url, f"""UPDATE scheduled_task_record SET {assignment} WHERE "taskId" = '{task}'""")

    def move(self, task, later, columns=("updatedAt", "lastExecutedAt", "lockedAt")):
        self.change(task, ", ".join(f""""{c}" = "{c}" + interval '{later.total_seconds()} s'""" for c in columns))

    def edit(self, task, later):
        """What an administrator does to a task changes only the database's own time."""
        self.move(task, later, ["updatedAt"])

    def scan(self, later=10 * SECOND, crons=None):
        set_clock(self.url, self.tick + later)
        return scan(self.unjam, self.url, crons=crons)


def in_full_tests(*values):
    return [pytest.param(value, marks=pytest.mark.soak) for value in values]


@pytest.fixture
def capture(request, postgres_url, unjam):
    return Capture(postgres_url, unjam, getattr(request, "param", "tokyo"))


@pytest.mark.parametrize("capture", ["tokyo", "chicago", *in_full_tests("utc", "kathmandu")], indirect=True)
def test_zones_give_no_false_alarm_and_no_false_all_clear(capture):
    report = capture.scan()
    assert (statuses(report), alarms(report)) == (STATUSES, FAULTS)
    report = capture.scan(3 * MINUTE)
    assert alarms(report) == {*FAULTS, DOWN}
    assert [finding["severity"] for finding in report["findings"] if finding["kind"] == DOWN[0]] == ["critical"]
    assert "ok" not in statuses(report).values()


def test_zone_of_vendures_own_user_counts_for_a_user_who_only_reads(capture):
    database = capture.url.rpartition("/")[2]
    owner, reader = f"{database}_owner", f"{database}_reader"
    set_zone(capture.url, "Europe/Berlin")
    execute(
        capture.url,
        f"CREATE ROLE {owner}; CREATE ROLE {reader} LOGIN; GRANT SELECT ON scheduled_task_record TO {reader}",
        f"ALTER ROLE {owner} SET timezone = 'America/Chicago'; ALTER TABLE scheduled_task_record OWNER TO {owner}",
    )
    set_clock(capture.url, capture.tick + 10 * SECOND)
    report = scan(capture.unjam, capture.url.replace("postgres@", f"{reader}@"))
    assert (statuses(report), alarms(report)) == (STATUSES, FAULTS)


def test_result_that_postgres_cannot_parse_costs_nothing(capture):
    capture.change("close-ledger", r""""lastResult" = '{"read":"\u0000\ud83d"}'""")
    capture.change("throws", r""""lastResult" = '{"error":"\"\u0000\" in C:\\u0000"}'""")
    report = capture.scan()
    assert (statuses(report), alarms(report)) == (STATUSES, FAULTS)


def test_daily_task_is_proved_by_its_declared_cron_alone(capture):
    daily = {"close-ledger": f"{capture.tick.minute} {capture.tick.utctimetuple().tm_hour} * * *"}
    capture.keep("close-ledger", INDEX)
    capture.move(INDEX, 23 * HOUR)
    assert statuses(capture.scan(23 * HOUR + 10 * SECOND)) == {"close-ledger": "unproved"}
    assert statuses(capture.scan(23 * HOUR + 10 * SECOND, daily)) == {"close-ledger": "ok"}
    capture.move(INDEX, 2 * HOUR)
    assert alarms(capture.scan(25 * HOUR + 10 * SECOND, daily)) == {("overdue-task", "close-ledger")}


@pytest.mark.parametrize("pause", [7 * MINUTE, *in_full_tests(3 * DAY)])
def test_task_that_was_enabled_again_is_neither_late_nor_proved(capture, pause):
    capture.keep("close-ledger", INDEX)
    capture.edit("close-ledger", pause)
    capture.move(INDEX, pause)
    report = capture.scan(pause + 10 * SECOND, every_minute("close-ledger"))
    assert (statuses(report), alarms(report)) == ({"close-ledger": "unproved"}, set())


def test_click_in_the_dashboard_is_no_sign_of_a_worker(capture):
    capture.keep("close-ledger", INDEX)
    capture.edit("close-ledger", 7 * MINUTE)
    capture.change("close-ledger", '"manuallyTriggeredAt" = "updatedAt"')
    report = capture.scan(7 * MINUTE + 10 * SECOND, every_minute("close-ledger"))
    assert (statuses(report), alarms(report)) == ({"close-ledger": "overdue"}, {DOWN})


def test_run_before_a_change_of_the_clocks_keeps_its_time(capture):
    capture.keep("close-ledger", INDEX)
    capture.move(INDEX, -HOUR, ["lastExecutedAt"])
    report = capture.scan(crons=every_minute("close-ledger"))
    assert (statuses(report), alarms(report)) == ({"close-ledger": "ok"}, set())


@pytest.mark.parametrize(
    "how", ["others ran", "disabled", "replaced by the SQL queue", *in_full_tests("enabled again")]
)
def test_index_task_that_does_not_run_is_no_dead_worker(capture, how):
    capture.keep("close-ledger", INDEX)
    if how == "others ran":
        capture.move("close-ledger", 10 * MINUTE)
    elif how == "disabled":
        capture.change(INDEX, "enabled = false")
    elif how == "enabled again":
        capture.edit(INDEX, 19 * MINUTE + 30 * SECOND)
    else:
        execute(capture.url, "CREATE TABLE job_record (id integer)")
    assert alarms(capture.scan(20 * MINUTE)) == set()


def test_without_bullmq_a_day_of_silence_is_a_dead_worker(capture):
    capture.keep(INDEX)
    capture.change(INDEX, """"taskId" = 'clean-jobs'""")
    assert alarms(capture.scan(DAY + HOUR)) == set()
    assert alarms(capture.scan(DAY + 2 * HOUR)) == {DOWN}


def test_lock_that_stays_is_reported_with_its_way_out(capture):
    capture.keep("hangs", INDEX)
    capture.move(INDEX, 50 * MINUTE)
    assert alarms(capture.scan(50 * MINUTE + 10 * SECOND)) == set()
    assert alarms(capture.scan(50 * MINUTE + 10 * SECOND, every_minute("hangs"))) >= {("stuck-active", "hangs")}
    capture.move(INDEX, 20 * MINUTE)
    [finding] = capture.scan(70 * MINUTE + 10 * SECOND)["findings"]
    assert (finding["kind"], finding["job"], finding["severity"]) == ("stuck-active", "hangs", "critical")
    assert "lockedAt" in finding["advice"]


def test_disabled_task_is_paused_whatever_it_last_did(capture):
    for task in ("throws", "times-out", "hangs"):
        capture.change(task, "enabled = false")
    report = capture.scan()
    assert (statuses(report, ["throws", "hangs"]), alarms(report)) == ({"throws": "paused", "hangs": "paused"}, set())
