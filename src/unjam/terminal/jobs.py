"""The table of schedules. It fits 80 columns by giving the last error a line of its own."""

from collections.abc import Sequence
from datetime import datetime

from rich.cells import cell_len

from unjam.base.clock import format_relative
from unjam.base.grouping import grouped
from unjam.base.text import counted, printable
from unjam.model.report import Job
from unjam.terminal.output import paragraph, say, width

HEADINGS = ("JOB", "SCHEDULE", "STATUS", "LAST SUCCESS", "NEXT RUN", "MISSED")
STATUS_STYLES = {
    "ok": "green",
    "running": "green",
    "waiting": "",
    "unproved": "dim",
    "paused": "dim",
    "ended": "dim",
    "unknown": "yellow",
    "failing": "yellow",
}
GAP = 2


def print_jobs(jobs: Sequence[Job], now: datetime) -> None:
    """Prints a table for each queue. Those that have only the schedule of their own name share one."""
    shared = {job.queue for job in jobs if job.queue != job.name}
    for queue, in_queue in grouped(jobs, lambda job: job.queue if job.queue in shared else None).items():
        rows = [(job, cells_of(job, now)) for job in in_queue]
        widths = column_widths([HEADINGS, *(cells for _, cells in rows)])
        say(("Schedules" + (f" in {queue}" if queue else ""), "bold"))
        print_row(HEADINGS, widths, dict.fromkeys(range(len(HEADINGS)), "dim"))
        for job, cells in rows:
            print_row(cells, widths, {2: style_of(job)})
            if job.file:
                paragraph(job.file, 4, style="dim")
            if job.extra_runs:
                paragraph(f"{counted(job.extra_runs, 'extra run')} queued by hand, not started yet", 4, style="yellow")
            if job.last_error:
                when = f" {format_relative(job.last_error_at, now)}" if job.last_error_at else ""
                paragraph(f"last error{when}: {job.last_error}", 4, style="dim")
        say()


def style_of(job: Job) -> str:
    return STATUS_STYLES.get(job.shown_status, "bold red")


def cells_of(job: Job, now: datetime) -> tuple[str, ...]:
    def relative(moment: datetime | None) -> str:
        return format_relative(moment, now) if moment else "-"

    missed = "?" if job.missed_runs is None else f"{job.missed_runs:,}"
    cells = (job.name, str(job.cadence or "-"), job.status, relative(job.last_success), relative(job.next_run), missed)
    return tuple(map(printable, cells))


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Gives each column's width. The wider of name and schedule shrinks until the table fits."""
    widths = [min(max(map(cell_len, column)), width()) for column in zip(*rows, strict=True)]
    while sum(widths) + GAP * len(widths) > width() and max(widths[:2]) > len("SCHEDULE"):
        widths[widths[0] < widths[1]] -= 1
    return widths


def print_row(cells: Sequence[str], widths: Sequence[int], styles: dict[int, str]) -> None:
    """Prints a row. After a cell that is too wide, it goes on in the next line."""
    spans = [(" " * GAP, "")]
    for column, (cell, room) in enumerate(zip(cells, widths, strict=True)):
        spans.append((cell, styles.get(column, "")))
        if cell_len(cell) > room:
            say(*spans)
            spans = [(" " * (sum(widths[: column + 1]) + GAP * (column + 2)), "")]
        elif column < len(cells) - 1:
            spans.append((" " * (room - cell_len(cell) + GAP), ""))
    say(*spans)
