"""The Lua of the repairs. A file names the shared ones that it needs in a `-- Uses:` line."""

import re
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).with_name("lua")

# Every command that a script may run, with sample arguments for the question whether the user may. `@` is a key.
COMMANDS: tuple[str, ...] = (
    "EXISTS @", "GET @", "HDEL @ f", "HEXISTS @ f", "HGET @ f", "HGETALL @", "HINCRBY @ f 1", "HLEN @", "HMGET @ f",
    "HSET @ f v", "HSTRLEN @ f", "INCR @", "LLEN @", "LPOP @", "LPOS @ v", "LPUSH @ v", "LRANGE @ 0 0",
    "LREM @ 0 v", "PTTL @", "RENAME @ @", "RPOP @", "RPUSH @ v", "SET @ v", "SREM @ v", "TIME", "UNLINK @",
    "XADD @ * f v", "XREVRANGE @ + -", "ZADD @ 0 v", "ZMSCORE @ v", "ZREM @ v", "ZSCORE @ v",
)  # fmt: skip


@cache
def script(name: str, folder: Path) -> bytes:
    """Returns the source of a script, with the shared files before it.

    Another library has a folder whose files take the place of ours, and whose `_layout` comes before each script.
    """
    parts = dict.fromkeys(["_queue", *([] if folder == FOLDER else ["_layout"]), *parts_of(name, folder), "_steps"])
    *shared, own, steps = (text_of(part, folder) for part in parts)
    return "\n".join([*shared, "local function step()", own, "end", steps]).encode()


def text_of(name: str, folder: Path) -> str:
    own = folder / f"{name}.lua"
    return (own if own.exists() else FOLDER / own.name).read_text(encoding="utf-8")


def parts_of(name: str, folder: Path) -> list[str]:
    uses = re.search(r"^-- Uses: (.+)$", text_of(name, folder), re.MULTILINE)
    return [*(part for used in (uses[1].split(", ") if uses else ()) for part in parts_of(used, folder)), name]
