"""A queue that was broken and repaired goes on exactly as its twin, which BullMQ alone has kept."""

from pathlib import Path

import pytest

from tests.support.scenes import RELEASES, Script

TWINS = Path(__file__).with_name("twins.mjs").read_text()
# One release from each range in which BullMQ stores its schedules in another way.
BETWEEN = [f"bullmq5_{minor}" for minor in (23, 31, 34, 38, 41, 49, 52, 58, 59)]
IN_EVERY_RUN = ("bullmq5_49", "bullmq5")
KINDS = (
    "scheduler-not-armed",
    "stranded-job",
    "abandoned-active",
    "queue-paused",
    "concurrency-zero",
    "blocked-job-id",
)
FLAGS = ("--grace", "1s", "--max-runtime", "1s", "--timezone", "America/New_York", "--json", "--apply")
ALWAYS_SAFE = {"dangling", "blocked", "blocked-unlisted", "stale-key"}
SAFE_WITH_A_TEMPLATE = {
    "every", "every-offset", "every-start", "every-limit", "every-missed", "pattern", "pattern-zone",
    "pattern-immediately", "pattern-end", "pattern-limit", "pattern-missed", "options", "no-data",
}  # fmt: skip
NEVER_SAFE = {"every-ended", "pattern-ended", "pattern-ended-unkept", "untested-option"}
CONFIRMED = {"stranded", "abandoned", "paused", "capped"}


def future_of(store, queue, ran, *, with_count):
    """What it ran, and its keys afterwards, with the contents of those that say what comes next."""
    for run in () if with_count else ran:
        del run["repeat"]["count"]
    base = f"bull:{queue}:".encode()
    keys = {key.removeprefix(base): value for key, value in store.contents(base).items()}
    definition = {name: value for name, value in keys.get(b"repeat:s", {}).items() if with_count or name != b"ic"}
    finished = {job_id for job_id, _ in keys.get(b"completed", ())}
    delayed = [(job_id, score // 4096) for job_id, score in keys.get(b"delayed", ())]
    return ran, keys.keys() - finished - {b"completed"}, definition, keys.get(b"repeat"), delayed


@pytest.mark.parametrize(
    "release", [pytest.param(r, marks=() if r in IN_EVERY_RUN else pytest.mark.soak) for r in (*RELEASES, *BETWEEN)]
)
def test_repaired_queue_goes_on_as_its_twin(store, unjam, release):
    with Script(TWINS, store.url, release) as app:
        app.read()
        also = [word for kind in KINDS for word in ("--also", kind)]
        repairs = unjam.in_process("fix", store.url, *FLAGS, *also).json()["repairs"]
        ran = app.send("go on")

    made = {repair["queue"]: repair for repair in repairs if repair["action"] != "wake-workers"}
    assert {repair["outcome"] for repair in made.values()} == {"repaired"}
    # On some releases, registering a schedule again ends its chain in the twin too.
    died = {
        case for case in ("booted-last", "changed-last", "pattern-to-every") if len(ran.get(f"{case}-twin", ())) < 3
    }
    cases = {case for case in ran if not case.endswith("-twin")} - died
    safe = {case for case in cases if case in made and made[case]["safety"] == "safe"}
    assert safe >= (ALWAYS_SAFE | (SAFE_WITH_A_TEMPLATE if release != "bullmq5_23" else set())) & cases
    assert not safe & NEVER_SAFE
    assert made.keys() >= CONFIRMED & cases

    for case in sorted(safe | (CONFIRMED & cases)):
        # Missed runs do not count towards a limit, and nothing shows that a boot has started the count again.
        with_count = not case.endswith(("-missed", "-last"))
        ours, theirs = (future_of(store, queue, ran[queue], with_count=with_count) for queue in (case, f"{case}-twin"))
        assert ours == theirs, case
        assert ran[case], case
