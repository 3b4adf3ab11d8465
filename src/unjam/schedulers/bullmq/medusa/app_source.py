"""The scheduled jobs that a Medusa application's source defines. The source is parsed, never run."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from msgspec import Struct

from unjam.base.errors import UnjamError
from unjam.cron import Cadence
from unjam.schedulers.bullmq.record import CRON

MAX_FILE_BYTES = 1_000_000
PLUGIN_JOBS = ".medusa/server/src/jobs"
_PACKAGE = re.compile(r"""["'`]((?:\.\.?/)*[@\w][\w@./-]{0,200})["'`]""")
_JOB_QUEUE = re.compile(r"""(?m)^[^/\n]*\bjobQueueName["']?\s*:\s*["'`]([^"'`$]+)["'`]""")

# What Medusa's job loader skips, besides folders with __tests__ in their name.
_NOT_A_JOB = re.compile(r"_.*|index\.[jt]s|.*\.d\.ts|.*\.(spec|test)\.[jt]s", re.DOTALL)


class JobFile(Struct, frozen=True):
    name: str
    path: str  # relative to the application's folder
    cadence: Cadence | None  # None if only running the file would tell
    executions: int | None


class AppSource(Struct, frozen=True):
    jobs: tuple[JobFile, ...]
    unreadable: tuple[str, ...]  # a sentence for each file that may define a job which is not in `jobs`
    plugin_jobs: tuple[JobFile, ...] = ()  # Of installed plugins, which the configuration may not load.
    job_queue: str | None = None  # If the configuration renames it.

    @property
    def files(self) -> dict[str, JobFile]:
        return {file.name: file for file in (*self.plugin_jobs, *self.jobs)}


class _UnknownJob(Exception):
    """A file whose job cannot be read. The message completes a sentence that starts with the file's path."""


def read_jobs(app_dir: Path) -> AppSource:
    folder = app_dir / "src" / "jobs"
    try:
        paths = sorted(_job_files(folder))
    except OSError as error:
        raise UnjamError(
            f"Cannot read the Medusa jobs in {error.filename}: {error.strerror}. "
            "The application's folder is the one that holds medusa-config and src/jobs."
        ) from None
    config = "".join(_text_of(app_dir / name) for name in ("medusa-config.ts", "medusa-config.js", "package.json"))
    jobs, unreadable = _read_all(paths, app_dir)
    plugin_jobs, unreadable_in_plugins = _read_all(_plugin_files(app_dir, config), app_dir)
    renamed = _JOB_QUEUE.search(config)
    return AppSource(jobs, unreadable + unreadable_in_plugins, plugin_jobs, renamed[1] if renamed else None)


def _text_of(path: Path) -> str:
    try:
        return _source(path)
    except _UnknownJob:
        return ""


def _plugin_files(app_dir: Path, config: str) -> list[Path]:
    """Lists the job files of every package or folder that the configuration names, wherever Node would look."""
    roots = [app_dir, *(folder / "node_modules" for folder in (app_dir, *app_dir.resolve().parents))]
    folders = {root / name / PLUGIN_JOBS for name in _PACKAGE.findall(config) for root in roots}
    return sorted(path for folder in folders if os.path.isdir(folder) for path in _job_files(folder))  # noqa: PTH112 - never raises


def _read_all(paths: list[Path], app_dir: Path) -> tuple[tuple[JobFile, ...], tuple[str, ...]]:
    jobs, unreadable = [], []
    for path in paths:
        shown = Path(os.path.relpath(path, app_dir)).as_posix()
        try:
            jobs.append(_read_job(path, shown))
        except _UnknownJob as cause:
            unreadable.append(f"{shown} {cause}.")
    return tuple(jobs), tuple(unreadable)


def _job_files(folder: Path) -> Iterator[Path]:
    for entry in list(os.scandir(folder)):
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            if "__tests__" not in entry.name:
                yield from _job_files(path)
        elif path.suffix in (".js", ".ts") and not _NOT_A_JOB.fullmatch(entry.name):
            yield path


def _read_job(path: Path, shown: str) -> JobFile:
    from unjam.schedulers.bullmq.medusa.javascript import UNKNOWN, Module

    try:
        module = Module(_source(path), typescript=path.suffix == ".ts")
    except RecursionError:
        raise _UnknownJob("is nested too deeply to read") from None
    config = module.exports.get("config", UNKNOWN)
    name = config.get("name") if isinstance(config, dict) else None
    if not (isinstance(config, dict) and isinstance(name, str) and name):
        if module.syntax_error_line:
            raise _UnknownJob(f"has a syntax error on line {module.syntax_error_line}")
        if "config" not in module.exports:
            raise _UnknownJob("exports no config that can be read without running it")
        raise _UnknownJob("has a config.name that is not a constant of that file")
    if "defineFileConfig" in module.called:
        raise _UnknownJob(f"calls defineFileConfig, so only running it tells whether {name} is switched on")
    schedule = config.get("schedule")
    # Beside a schedule that is an object, Medusa ignores numberOfExecutions.
    options = schedule if isinstance(schedule, dict) else config | {"cron": schedule, "interval": None}
    executions = options.get("numberOfExecutions")
    return JobFile(name, shown, _cadence(options), int(executions) if isinstance(executions, float) else None)


def _source(path: Path) -> str:
    try:
        if not path.is_file():
            raise _UnknownJob("is not a file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _UnknownJob(f"is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise _UnknownJob(f"cannot be read: {error.strerror}") from None


def _cadence(options: dict[str, object]) -> Cadence | None:
    cron, interval = options.get("cron"), options.get("interval")
    if isinstance(cron, str):
        return Cadence(pattern=cron, dialect=CRON)
    return Cadence(every=timedelta(milliseconds=interval)) if isinstance(interval, float) else None
