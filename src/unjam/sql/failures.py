"""What a driver says when something goes wrong, as one line that names the cause."""

import re
from pathlib import Path

from sqlalchemy import URL

from unjam.text import excerpt
from unjam.urls import MASK

LOCKED = "the database is locked by another process; try again when its transaction is over"
SQLITE = {
    "SQLITE_BUSY": LOCKED,
    "SQLITE_LOCKED": LOCKED,
    "SQLITE_NOTADB": "{path} is not a SQLite database",
    "SQLITE_CORRUPT": "{path} is damaged",
    "SQLITE_READONLY": "no permission to write {path} or, as its journal needs, the folder",
    "SQLITE_CANTOPEN": "no permission to open {path}, or its -wal and -shm files",
}
POSTGRES = {
    "55P03": "a table or row is locked by another transaction; try again when that is over",
    "25006": "the database is read-only, as a replica is; connect to the primary",
}
# How libpq begins, once for each address that it has tried.
ATTEMPT = re.compile(r"connection (?:is bad|failed): |connection to server .*? failed: |(?:FATAL|ERROR): +")
LOST = re.compile(r"server closed the connection|consuming input failed|terminating connection|connection is lost")


def explained(error: BaseException, url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return on_sqlite(error, Path(url.database or ""))
    place = f"{url.host or 'the server'}{f':{url.port}' if url.port else ''}"
    if type(error).__name__ == "Silence":
        return f"{place} does not answer"
    if known := POSTGRES.get(getattr(error, "sqlstate", None) or ""):
        return known
    said = ATTEMPT.sub("", str(getattr(error, "errortext", error)).strip().partition("\n")[0])
    if url.password:
        said = re.sub(rf"(?<![\w\"]){re.escape(url.password)}(?![\w\"])", MASK, said)
    if LOST.search(said):
        return f"the connection to {place} was lost"
    if re.search("permission denied|insufficient privilege|row-level security", said):
        return f"{excerpt(said)}; the user needs SELECT to scan, and UPDATE to repair"
    return f"{place}: {excerpt(said)}"


def on_sqlite(error: BaseException, path: Path) -> str:
    code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
    try:
        if not path.is_file():
            return f"{path} is a folder, not a SQLite file" if path.is_dir() else f"there is no SQLite file {path}"
    except OSError as problem:
        return f"{path}: {problem.strerror}"
    return SQLITE[code].format(path=path) if code in SQLITE else f"{path}: {excerpt(str(error))}"
