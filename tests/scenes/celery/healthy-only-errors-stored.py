"""Healthy. The application ignores results and keeps only errors. One tick failed an hour ago, and every later one
succeeded, which leaves no row. Beat's count has gone on and no further error has come.
"""

import lib

lib.setup("django", beat_sync_every=1, task_ignore_result=True, task_store_errors_even_if_ignored=True)
lib.row("import-feed", every=2)
lib.row("sync-stock", every=2)
lib.beat(), lib.worker()
lib.ticks_pass("import-feed", 2)
lib.spoil("import-feed", "throws")
lib.until(lambda: lib.results(status="FAILURE").exists())
(lib.folder() / "throws-import-feed").unlink()
lib.ticks_pass("import-feed", 2)
lib.age_rows(3600, name="import-feed")
lib.ticks_pass("import-feed", 5)
assert not lib.results(status="SUCCESS").exists()
lib.ready(flags=[], statuses={"import-feed": "unproved"}, recovered=lib.runs_again("import-feed"))
