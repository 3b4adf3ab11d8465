"""Reads and fills stores with plain clients. A store's contents are a flat mapping that JSON can hold."""

import json
import sqlite3
from base64 import b64decode, b64encode
from contextlib import closing

import psycopg

AS_JSON = {
    "string": str,
    "hash": lambda fields: dict(sorted(fields.items())),
    "list": list,
    "set": sorted,
    "zset": lambda scores: {member: int(score) for member, score in scores},
    "stream": dict,
}


class RedisStore:
    """Maps each key to its type and value. Keys that expire are left out."""

    def __init__(self, client):
        self.client = client

    def contents(self):
        keys, pipeline = sorted(self.client.keys()), self.client.pipeline(transaction=False)
        for key in keys:
            pipeline.type(key).ttl(key)
        replies = pipeline.execute()
        types = {key: kind for key, kind, ttl in zip(keys, replies[::2], replies[1::2], strict=True) if ttl == -1}
        ask = {
            "string": pipeline.get,
            "hash": pipeline.hgetall,
            "list": lambda key: pipeline.lrange(key, 0, -1),
            "set": pipeline.smembers,
            "zset": lambda key: pipeline.zrange(key, 0, -1, withscores=True),
            "stream": pipeline.xrange,
        }
        for key, kind in types.items():
            ask[kind](key)
        values = zip(types.items(), pipeline.execute(), strict=True)
        return {key: [kind, AS_JSON[kind](value)] for (key, kind), value in values}

    def fill(self, _schema, contents):
        pipeline = self.client.pipeline(transaction=False)
        write = {
            "string": pipeline.set,
            "hash": lambda key, fields: pipeline.hset(key, mapping=fields),
            "list": lambda key, items: pipeline.rpush(key, *items),
            "set": lambda key, members: pipeline.sadd(key, *members),
            "zset": pipeline.zadd,
            "stream": lambda key, events: [pipeline.xadd(key, fields, id=at) for at, fields in events.items()],
        }
        for key, (kind, value) in contents.items():
            write[kind](key, value)
        pipeline.execute()

    def remove_tick(self, base, member, pipeline=None):
        """Leaves the schedule listed and unarmed. `base` is the start of the queue's keys, as in `bull:cron:`."""
        tick = f"repeat:{member}:{int(self.client.zscore(f'{base}repeat', member))}"
        (pipeline or self.client.pipeline()).zrem(f"{base}delayed", tick).delete(base + tick).execute()

    def remove_schedule(self, base, member):
        removal = self.client.pipeline().zrem(f"{base}repeat", member).delete(f"{base}repeat:{member}")
        self.remove_tick(base, member, removal)

    def connect_workers(self):
        """Gives each queue but `unattended` a connection that looks like an idle worker, and takes no job."""
        for meta in self.client.keys("*:meta"):
            prefix, queue, _ = meta.split(":")
            if queue != "unattended":
                worker = self.client.connection_pool.get_connection()  # It stays open until the client is closed.
                worker.send_command("CLIENT", "SETNAME", f"{prefix}:{b64encode(queue.encode()).decode()}")
                worker.read_response()
                worker.send_command("BZPOPMIN", "nothing", 0)


class SqliteStore:
    """Maps "TABLE KEY" to each row. Bytes are given as {"base64": ...}."""

    def __init__(self, path):
        self.path = path

    def _connect(self):
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=30)
        connection.execute("PRAGMA synchronous = OFF")
        connection.row_factory = sqlite3.Row
        return closing(connection)

    def sql(self, statement):
        with self._connect() as connection:
            return [dict(row) for row in connection.execute(statement)]

    def schema(self):
        rows = self.sql("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%' AND sql IS NOT NULL")
        return [" ".join(row["sql"].split()) for row in rows]

    def contents(self):
        rows = {}
        tables = self.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
        for table in (row["name"] for row in tables):
            key = [column["name"] for column in self.sql(f"PRAGMA table_info({table})") if column["pk"]]
            for row in self.sql(f"SELECT * FROM {table} ORDER BY {', '.join(key)}"):
                name = " ".join([table, *(str(row[column]) for column in key)])
                rows[name] = {column: packed(v) if isinstance(v, bytes) else v for column, v in row.items()}
        return rows

    def fill(self, schema, contents):
        with self._connect() as connection:
            connection.executescript(";".join(["BEGIN", *schema]))
            for name, row in contents.items():
                values = [unpacked(value) if isinstance(value, dict) else value for value in row.values()]
                connection.execute(f"INSERT INTO {name.split()[0]} VALUES ({', '.join('?' * len(row))})", values)
            connection.execute("COMMIT")


class PostgresStore:
    """Maps "SCHEMA.TABLE KEY" to each row. The key is the first column."""

    def __init__(self, url):
        self.url = url

    def _connect(self):
        return psycopg.connect(self.url, options="-c timezone=UTC")

    def sql(self, statement):
        with self._connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def contents(self):
        listing = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'"
        with self._connect() as connection:
            return {
                f"{table} {next(iter(row.values()))}": row
                for (table,) in sorted(connection.execute(listing).fetchall())
                for (row,) in connection.execute(f"SELECT row_to_json(t) FROM {table} t ORDER BY t")
            }

    def fill(self, schema, contents):
        with self._connect() as connection:
            connection.execute(";".join(schema))
            for name, row in contents.items():
                table = name.split()[0]
                text = json.dumps({k: rf"\x{unpacked(v).hex()}" if isinstance(v, dict) else v for k, v in row.items()})
                connection.execute(f"INSERT INTO {table} SELECT * FROM json_populate_record(NULL::{table}, %s)", [text])
            for (sequence,) in connection.execute("SELECT sequencename FROM pg_sequences").fetchall():
                connection.execute(f"SELECT setval('{sequence}', max(id)) FROM {sequence.removesuffix('_id_seq')}")


def changes_between(before, after):
    """The new value of each key or row that differs, and None for one that is gone."""
    return {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}


def packed(data):
    return {"base64": b64encode(data).decode()}


def unpacked(value):
    return b64decode(value["base64"])
