import random
from string import ascii_lowercase

import pytest

from tests.schedulers.celery.test_redis import save
from tests.support.scenes import node
from tests.watch.reports import failure, finding, report
from unjam.health.verdict import verdict_on
from unjam.model.problems import MAX_OF_A_KIND, problems_in

OUTAGE = """import { queue, schedule, until, worker } from './lib.mjs';
const q = queue('cron');
for (let n = 0; n < 300; n++) await schedule(q, `tenant-${n}`, { every: 3600_000 });
const w = worker(q, async job => { throw new Error(`connect ECONNREFUSED 10.0.0.${job.name.slice(7)}:5432`); });
await until(async () => await q.getFailedCount() === 300);"""


def headlines(*findings):
    return [problem.headline for problem in problems_in(report(*findings).findings)]


def test_failures_that_differ_only_in_numbers_and_in_their_own_name_are_one_problem():
    outage = [failure(name, f"database {name} at 10.0.0.{n} is down") for n, name in enumerate(("a", "b", "c", "d"))]
    other = failure("mail", "bounced")
    assert headlines(*outage, other) == ["4 jobs fail with the same error: a, b, c and 1 more", "mail has stopped"]
    assert verdict_on(report(*outage, other)).headline == "2 critical problems"


def test_two_findings_other_advice_other_sources_and_notes_stay_apart():
    alike = [failure(name, "down") for name in "ab"]
    for third in ({"next_step": "Upgrade."}, {"source": "erp"}, {"severity": "info"}):
        assert len(headlines(*alike, failure("c", "down", **third))) == 3


def test_problem_names_queues_and_tells_namesakes_apart():
    assert headlines(*(finding("no-worker", job=None, queue=name) for name in "abc"))[0].startswith(
        "3 queues have no worker: "
    )
    assert "sync in eu" in headlines(*(failure("sync", "down", queue=name) for name in ("eu", "us", "asia")))[0]


@pytest.mark.parametrize("seed", range(10))
def test_every_finding_is_in_one_problem_and_problems_are_few_and_worst_first(seed):
    chance = random.Random(seed)
    errors = ["".join(chance.choices(ascii_lowercase, k=8)) for _ in range(chance.randint(1, 80))]
    severities = ("critical", "warning")
    causes = [failure(f"job-{n}", chance.choice(errors), severity=chance.choice(severities)) for n in range(200)]
    victims = [finding(job=f"victim-{n}", severity="warning", caused_by=causes[n].id) for n in range(20)]
    problems = problems_in(report(*causes, *victims).findings)
    told = [each.id for problem in problems for each in (*problem.causes, *problem.victims)]
    assert sorted(told) == sorted(each.id for each in (*causes, *victims))
    assert len(problems) <= MAX_OF_A_KIND
    assert [problem.severity for problem in problems] == sorted(problem.severity for problem in problems)


@pytest.mark.parametrize(
    ("ago", "most_lines", "ending"),
    [(7200, 45, "488 more schedules have one of the faults above"), (0, 240, "and 300 more schedules (300 ")],
    ids=["beat is down", "healthy"],
)
def test_table_of_many_schedules_is_bounded(ago, most_lines, ending, unjam, redis_server):
    with redis_server.client.pipeline() as pipeline:
        for number in range(500):
            save(pipeline, f"tenant-{number}", ago=ago, task=f"shop.task_{number}")
        pipeline.execute()
    output = unjam.in_process("scan", redis_server.url).stdout
    assert ending in output
    assert len(output.splitlines()) < most_lines


def test_outage_across_300_schedules_is_one_screen_and_300_findings_in_the_json(unjam, redis_server):
    node(OUTAGE, redis_server.url)
    output = unjam.in_process("scan", redis_server.url).stdout
    assert "300 jobs fail with the same error" in output
    assert "292 more schedules have one of the faults above" in output
    assert "\n1 warning." in output
    assert len(output.splitlines()) < 60
    assert (
        len({found["id"] for found in unjam.in_process("scan", redis_server.url, "--json").json()["findings"]}) == 300
    )
