from tests.stores.sql.store import Store, ago, journal, verdicts
from tests.support.waiting import wait_until
from unjam.demo.sql import staged
from unjam.service.repairing import Repairer


def test_staged_application_is_jammed_and_runs_again_after_its_repairs(tmp_path):
    with staged(tmp_path) as source:
        store = Store(source.url)

        def has_just_run(name):
            return any(job.name == name and job.last_success > ago("1m") for job in store.scan().jobs)

        assert verdicts(store.scan()) == [
            ("orphaned-run", "sync-prices", "warning"),
            ("outbox-wedge", "import-orders", "critical"),
        ]
        store.repair("outbox-wedge")
        store.repair("orphaned-run")
        session = store.session()
        [digest] = [job for job in session.scan().jobs if job.name == "send-digest"]
        Repairer(session, journal(), "tester").run_now(digest)
        wait_until(lambda: has_just_run("import-orders") and has_just_run("send-digest"))
        assert not store.scan().findings
