"""Record what unjam sends to a Redis server."""

import re
import threading
import uuid

import redis

_LINE = re.compile(r"[\d.]+ \[\d+ (?P<client>.+?)\] (?P<words>\".*)")
_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"')


class Monitor:
    """The commands of the connections that name themselves "unjam", with those that their scripts run.

        with Monitor(redis_server) as monitor:
            unjam("scan", redis_server.url)
        assert monitor.writes == []

    `commands` and `writes` are lists of tuples such as ("HGET", "bull:mail:1", "name"). A write is what the server's
    COMMAND table flags as one. MONITOR leaves out administrative commands, such as CONFIG and CLIENT LIST.
    """

    def __init__(self, server):
        self._client = server.client
        self._marker = f"end-of-recording-{uuid.uuid4().hex}"
        self._lines = []

    def __enter__(self):
        self._connection = self._client.connection_pool.get_connection()
        self._connection.send_command("MONITOR")
        self._connection.read_response()
        self._reader = threading.Thread(target=self._record, daemon=True)
        self._reader.start()
        return self

    def _record(self):
        while True:
            try:
                if not self._connection.can_read(timeout=1):
                    continue
                line = redis.utils.str_if_bytes(self._connection.read_response())
            except redis.ConnectionError:
                return
            if self._marker in line:
                return
            self._lines.append(line)

    def __exit__(self, error, *_):
        self._client.echo(self._marker)
        self._reader.join()
        self._connection.disconnect()
        self._client.connection_pool.release(self._connection)
        sent = list(self._by_client())
        unjams = {client for client, words in sent if _names_itself_unjam(words)}
        assert unjams or error, 'no connection named itself "unjam", so nothing was recorded'
        self.commands = [words for client, words in sent if client in unjams]
        flagged = self._write_commands()
        self.writes = [words for words in self.commands if {words[0], "|".join(words[:2]).upper()} & flagged]

    def _by_client(self):
        client = None
        for line in self._lines:
            parts = _LINE.match(line)
            if parts["client"] != "lua":  # a script's commands follow the EVAL that started it
                client = parts["client"]
            name, *arguments = _WORD.findall(parts["words"])
            yield client, (name.upper(), *arguments)

    def _write_commands(self):
        connection = self._client.connection_pool.get_connection()
        connection.send_command("COMMAND")
        table = connection.read_response(disable_decoding=True)
        self._client.connection_pool.release(connection)
        table += [subcommand for entry in table for subcommand in entry[9]]
        return {name.decode().upper() for name, _, flags, *_ in table if b"write" in flags}


def _names_itself_unjam(words):
    return words[0] in ("CLIENT", "HELLO") and [word.lower() for word in words[-2:]] == ["setname", "unjam"]
