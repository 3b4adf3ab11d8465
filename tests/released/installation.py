"""An installation that a released commit has used, as a later release finds it."""

import time
from functools import cache

from tests.released.recording import DAY_MS, Addresses, faults_of, moved, read, shifted
from tests.released.stores import PostgresStore, RedisStore, SqliteStore

# Whatever the date, the recording is two to three days old: past every short threshold, and within every long one.
AGE_IN_DAYS = 2


@cache
def read_shifted(commit, name, days):
    return shifted(read(commit, name), read(commit, "index")["recorded_ms"], days)


def without_removed(contents):
    return {key: value for key, value in contents.items() if value}


class Installation:
    """Writes unjam.toml and fills the stores. Without `postgres_url`, the sources tenant-a and tenant-b do not exist.

    `entries` has the journal's entries by their names in scripts/record_release.py. Each has its `id`, its `store`,
    and the keys or rows that it `changed`.
    """

    def __init__(self, commit, unjam, redis_server, postgres_url=None, alert_url=Addresses.alert_url):
        self.commit = commit
        self.unjam, self.redis_url, self.postgres_url = unjam, redis_server.url, postgres_url
        self.redis, self.sqlite = RedisStore(redis_server.client), SqliteStore(unjam.folder.resolve() / "erp.db")
        self.postgres = PostgresStore(postgres_url) if postgres_url else None
        self.stores = {"redis": self.redis, "sqlite": self.sqlite} | (
            {"postgres": self.postgres} if postgres_url else {}
        )
        self.addresses = Addresses(
            redis=redis_server.url.removeprefix("redis://"),
            sqlite=str(self.sqlite.path),
            postgres=postgres_url.partition("@")[2] if postgres_url else Addresses.postgres,
            alert_url=alert_url,
        )
        self._spellings = [each.spellings(commit, faults_of(commit)) for each in (Addresses(), self.addresses)]
        self._days = (time.time_ns() // 10**6 - read(commit, "index")["recorded_ms"]) // DAY_MS - AGE_IN_DAYS
        index = self._read("index")
        self.entries, self.log = index["entries"], index["log"]
        self._dumps = {name: self._read(name) for name in self.stores}
        self.addresses.write_application(commit, unjam.folder, with_tenants=bool(postgres_url))

    def _read(self, name):
        return moved(read_shifted(self.commit, name, self._days), *self._spellings)

    def allow_closing_runs(self, folder):
        """The changelog's upgrade step for a mapped run table."""
        file, table = folder / "unjam.toml", 'table = "task_runs"\n'
        file.write_text(file.read_text().replace(table, f"{table}repair = true\n"))

    def before_repairs(self, store):
        return self._dumps[store]["before_repairs"]

    def load_jammed_stores(self):
        """The stores as they were before the repairs, and no state."""
        for name, store in self.stores.items():
            store.fill(self._dumps[name]["schema"], self.before_repairs(name))
        self.redis.connect_workers()
        return self

    def load_repaired_stores_and_state(self, state_url=None):
        """With `state_url` the state is on PostgreSQL: the tables that the release makes there, with the same rows."""
        for name, store in self.stores.items():
            contents = self.before_repairs(name) | self._dumps[name]["changes"]
            store.fill(self._dumps[name]["schema"], without_removed(contents))
        state = self._read("state")
        if state_url:
            self.unjam.state = state_url
            PostgresStore(state_url).fill(state["schema_on_postgres"], state["rows"])
        else:
            SqliteStore(self.unjam.state).fill(state["schema"], state["rows"])
        return self
