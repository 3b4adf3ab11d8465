"""The real `unjam serve` beside an application, with no threshold changed, and the alerts that it sends."""

import json
import time

from tests.watch.serving import Served

ROUND = 30  # Seconds: the default interval.


class Watch:
    def __init__(self, application, unjam, receiver):
        self.application, self.unjam, self.receiver = application, unjam, receiver
        self.served = None

    def configure(self):
        source = f"[sources.{self.application.name}]\nurls = {json.dumps(self.application.urls)}\n"
        (self.unjam.folder / "unjam.toml").write_text(source + self.application.settings)

    def start(self):
        self.configure()
        options = ("--alert", self.receiver.url, *self.application.serve_options)
        self.served = Served(self.unjam, *options, interval=f"{ROUND}s")

    def scan(self):
        """What its user would see in a terminal. pytest shows it after a failure, or with -rP."""
        done = self.unjam("scan", env={"COLUMNS": "1000"}, timeout=300)
        print(f"$ unjam scan  # at {time.strftime('%X')}, exit {done.returncode}\n{done.stdout}{done.errors}")
        return done.stdout + done.errors

    def job(self):
        return self.served.job(self.application.job)

    def faults(self):
        return [finding for finding in self.served.findings() if finding["severity"] != "info"]

    def incidents(self):
        """Oldest first."""
        incidents = self.unjam("incidents", "--json", timeout=300).json()["incidents"]
        return sorted(incidents, key=lambda incident: incident["noticed"])

    def stays_quiet_until(self, condition, timeout):
        """Wait, and fail at any alert or any finding above `info` meanwhile."""
        sent = len(self.receiver.alerts)

        def is_over():
            assert self.faults() == []
            assert self.receiver.alerts[sent:] == []
            time.sleep(4)
            return condition()

        self.application.wait_for(is_over, timeout)

    def next_alert(self, timeout):
        """Gives the alert and the time at which it came."""
        sent = len(self.receiver.alerts)
        try:
            alert = self.application.wait_for(lambda: self.receiver.alerts[sent:], timeout)[0]
            print(f"Alert at {time.strftime('%X')}: {alert['title']}\n{alert['message']}\n")
            return alert, time.time()
        finally:
            self.scan()
