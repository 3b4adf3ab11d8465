"""The real `unjam serve`, in a process of its own."""

import html
import re
import tempfile
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from tests.support.scenes import node
from tests.support.waiting import wait_until

DUMPS = {}  # Of `add_daily_schedules`, by its arguments.


class Served:
    """Ready once every source has been scanned. With `is_forked=False` it starts as it does for a user."""

    def __init__(self, unjam, *arguments, interval="0.3s", env=None, auth=None, is_forked=True):
        folder = Path(tempfile.mkdtemp(dir=unjam.folder))
        _, output, self._log = streams = [folder / name for name in ("stdin", "stdout", "stderr")]
        for stream in streams:
            stream.touch()
        arguments = "serve", "--port", 0, "--interval", interval, *arguments
        if is_forked and unjam.can_fork(env):
            self.process = unjam.fork(*arguments, env=env, streams=streams)
        else:
            with output.open("w") as stdout, self._log.open("w") as stderr:
                self.process = unjam.start(*arguments, env=env, stdout=stdout, stderr=stderr)
        wait_until(lambda: "\n" in output.read_text() or self.process.poll() is not None, 60)
        assert "http://" in output.read_text(), self.log
        self.url = output.read_text().splitlines()[0].split()[-1]
        self.http = httpx2.Client(base_url=self.url, timeout=60, auth=auth, headers={"Connection": "close"})
        wait_until(lambda: all(source["error"] != "not scanned yet" for source in self.report()["sources"]), 60)

    @property
    def log(self):
        return self._log.read_text()

    def report(self):
        return self.http.get("api/report").json()

    def job(self, name):
        return next((job for job in self.report()["jobs"] if job["name"] == name), {})

    def source(self):
        return self.report()["sources"][0]

    def metric(self, name, **labels):
        """The value of the series that has these labels, or None."""
        families = text_string_to_metric_families(self.http.get("metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == f"unjam_{name}")
        return next((sample.value for sample in samples if labels.items() <= sample.labels.items()), None)

    def runs_of(self, job, outcome="succeeded"):
        return self.metric("job_runs_total", job_name=job, outcome=outcome) or 0

    def page_of(self, job):
        """Its text."""
        path = re.search(rf'href="\./(jobs/\w+)"[^>]*>{re.escape(job)}<', self.http.get("").text)[1]
        return " ".join(html.unescape(re.sub(r"<[^>]+>", "", self.http.get(path).text)).split())

    def findings(self, kind=None):
        return [finding for finding in self.report()["findings"] if kind in (None, finding["kind"])]

    def wait_for_rounds(self, count, timeout=60):
        """Of its first source, which must be reachable: each scan has a duration of its own."""
        seen = set()

        def has_enough():
            seen.add(re.search(r"^unjam_source_scan_duration_seconds.*", self.http.get("metrics").text, re.M)[0])
            return len(seen) > count

        wait_until(has_enough, timeout)

    def press(self, path):
        return self.http.post(path, data=form_at(self.http, path))

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


def form_at(client, path):
    """The fields of a button's dialog."""
    page = client.get(path)
    assert page.status_code == 200, message_in(page)
    fields = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in fields}


def message_in(response):
    found = re.search(r'class="banner message.*?<span>(.*?)</span>', response.text)
    return html.unescape(found[1]) if found else response.text


def add_daily_schedules(url, *names, queue="cron"):
    """Adds schedules with the real BullMQ. None is due, so they are healthy without a worker.

    Starting Node takes a second, so what it wrote into an empty server is copied when the same is asked for again.
    """
    with Redis.from_url(url) as client:
        is_empty = not client.dbsize()
        if is_empty and (names, queue) in DUMPS:
            transaction = client.pipeline()
            for key, dump in DUMPS[names, queue].items():
                transaction.restore(key, 0, dump)
            transaction.execute()
            return
        node(
            f"""import {{ daily, queue, schedule }} from './lib.mjs';
            const q = queue({queue!r});
            for (const name of {list(names)!r}) await schedule(q, name, daily());""",
            url,
        )
        if is_empty:
            DUMPS[names, queue] = {key: client.dump(key) for key in client.scan_iter()}
