"""What each released commit wrote, and how to move it to other addresses and to another date.

scripts/record_release.py made the files in the folders that are named after the commits. Never edit them to make
a test pass: if a later release cannot use them, it cannot use its users' state either.
"""

import json
import re
from dataclasses import dataclass
from datetime import date, timedelta
from hashlib import sha256
from pathlib import Path

from msgspec import msgpack

from tests.released.stores import packed, unpacked

COMMITS = FIRST, SECOND = "b29a886", "0502c96"
RECORDINGS = Path(__file__).parent

DAY_MS = 86_400_000
DELAY_SCALE = 4096  # A score in BullMQ's `delayed` is a time multiplied by this.
TIME = re.compile(r"(?<![0-9a-f])(?:\d{16}|\d{13})(?![0-9a-f])|\b\d{4}-\d\d-\d\d(?=[T ]\d\d:)")

# For each source, what the first release calls the faults that it alerted. A later one's are in its index.
FIRST_FAULTS = {
    "billing": [
        ("queue-paused", "invoices", None, "billing "),
        ("scheduler-not-armed", "billing:timers:charge-cards"),
        ("missing-schedule", "close-books"),
        ("concurrency-zero", "refunds", None, "billing "),
    ],
    "tenant-a": [("outbox-wedge", "post-ledger")],
}


def handle_of(*parts):
    """The releases' formula for the keys of the watcher's tables."""
    return sha256(ascii(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Addresses:
    """Where the stores are. The defaults are what the recorded files hold."""

    redis: str = "redis.invalid:6379"
    sqlite: str = "/srv/app/erp.db"
    postgres: str = "postgres.invalid:5432/tenants"
    alert_url: str = "json://alerts.invalid/hook"

    def stores(self, commit):
        """The handle of each source."""
        # The first release leaves the schema in a URL out of the address, and the second spells it as the URL does.
        tenant_a = self.postgres if commit == FIRST else f"{self.postgres}/currentSchema=a"
        return {
            "shop": handle_of(self.redis, [], []),
            "billing": handle_of(self.redis, [], ["billing"]),
            "erp": handle_of(self.sqlite, [], []),
            "tenant-a": handle_of(tenant_a, [], []),
            "tenant-b": handle_of(f"{self.postgres}/b", [], []),
        }

    def spellings(self, commit, faults):
        """Every string in the state that depends on an address."""
        stores = self.stores(commit)
        identities = [handle_of(stores[source], *fault) for source in faults for fault in faults[source]]
        return [self.redis, self.sqlite, self.postgres, handle_of(self.alert_url), *stores.values(), *identities]

    def config(self, commit, with_tenants):
        config = f"""
[sources.shop]
url = "redis://{self.redis}"
grace = "1s"
app_dir = "shop"
expect = ["old-newsletter", "renew-tokens"]

[sources.billing]
url = "redis://{self.redis}"
grace = "1s"
prefixes = ["billing"]
expect = ["close-books"]

[sources.erp]
url = "sqlite:///{self.sqlite}"

[[sources.erp.run_tables]]
table = "task_runs"
id = "run_id"
job = "task"
job_json_key = "name"
status = "state"
running = "started"
succeeded = "ok"
failed = "error"
started = "began_at"
finished = "ended_at"
duration_ms = "took_ms"
error = "message"
where = {{ kind = "cron" }}
"""
        schema_option = "schema" if commit == FIRST else "currentSchema"
        tenants = f"""
[sources.tenant-a]
url = "postgresql://postgres@{self.postgres}?{schema_option}=a"

[sources.tenant-b]
url = "postgresql://postgres@{self.postgres}"
schema = "b"
"""
        return config + tenants if with_tenants else config

    def write_application(self, commit, folder, with_tenants=True):
        """Writes unjam.toml, and the Medusa application that it names."""
        (folder / "unjam.toml").write_text(self.config(commit, with_tenants))
        jobs = folder / "shop" / "src" / "jobs"
        jobs.mkdir(parents=True)
        for name in ("sync-stock", "warm-cache"):
            config = f'export const config = {{ name: "{name}", schedule: "0 2 * * *" }}'
            (jobs / f"{name}.js").write_text(f"export default async function () {{}}\n{config}\n")


def read(commit, name):
    return json.loads((RECORDINGS / commit / f"{name}.json").read_text(encoding="utf-8"))


def faults_of(commit):
    return FIRST_FAULTS if commit == FIRST else read(commit, "index")["faults"]


def moved(value, old, new):
    """Replaces each of the strings `old` by its counterpart in `new`."""
    text = json.dumps(value)
    for before, after in zip(old, new, strict=True):
        text = text.replace(json.dumps(before)[1:-1], json.dumps(after)[1:-1])
    return json.loads(text)


def shifted(value, recorded_ms, days):
    """Moves every time by whole days, which keeps daily ticks on their pattern."""

    def number(found):
        scales = (scale for scale in (1, DELAY_SCALE) if abs(found / scale - recorded_ms) < 365 * DAY_MS)
        scale = next(scales, None)
        return int(float(found + days * DAY_MS * scale)) if scale else found  # Redis keeps a score as a float.

    def text(found):
        return str(date.fromisoformat(found[0]) + timedelta(days) if "-" in found[0] else number(int(found[0])))

    return rewritten(value, lambda string: TIME.sub(text, string), number)


def rewritten(value, text, number=int):
    """Passes every string through `text` and every integer through `number`. Archives are opened for it."""

    def walk(item):
        match item:
            case {"base64": _}:
                return packed(msgpack.encode(walk(msgpack.decode(unpacked(item)))))
            case dict():
                return {walk(key): walk(part) for key, part in item.items()}
            case list():
                return [walk(part) for part in item]
            case bytes():
                return walk(item.decode("latin-1")).encode("latin-1")
            case str():
                return text(item)
            case bool():
                return item
            case int():
                return number(item)
        return item

    return walk(value)
