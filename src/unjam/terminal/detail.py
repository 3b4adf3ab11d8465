"""One job or finding in full."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from unjam.base.clock import format_duration, format_moment, format_relative, format_runtime
from unjam.base.text import counted, non_empty
from unjam.model.detail import JobDetail, Shown, Trend, Work, percent
from unjam.terminal.findings import print_cause, print_victims
from unjam.terminal.jobs import style_of
from unjam.terminal.output import paragraph, say
from unjam.terminal.report import print_notes

MAX_RUNS_PRINTED = 15
BAR_WIDTH = 16
OUTCOME_STYLES = {"succeeded": "green", "failed": "bold red", "retrying": "yellow"}


def print_shown(shown: Shown, fix: str) -> None:
    """Prints what `unjam show` found. `fix` is the command that repairs these sources."""
    if shown.detail:
        print_summary(shown.detail)
    victims = [finding for finding in shown.findings if shown.finding and finding.caused_by == shown.finding.id]
    for finding in shown.findings:
        if finding not in victims:
            print_cause(finding, fix, set(), len(shown.report.sources) > 1)
            print_victims(victims if finding is shown.finding else ())
            say()
    if detail := shown.detail:
        print_work("Now", detail.current, detail.now)
        print_work("Ahead of it", detail.ahead, detail.now)
        print_notes("Its queue", detail.queue_notes)
        print_runs(detail)
        if detail.trend:
            print_trend(detail.trend)
        print_errors(detail)
        print_notes("Not checked", detail.not_checked)


def print_summary(detail: JobDetail) -> None:
    job, now = detail.job, detail.now
    say((job.name, "bold"), "  ", (job.status, style_of(job)))
    words = job.cadence and job.cadence.in_words()
    pattern = f"  [{job.schedule}]" if job.cadence and job.cadence.pattern and words != str(job.cadence) else ""
    lines = {
        "Source:": [", ".join(non_empty(job.source, job.queue and f"queue {job.queue}", job.file))],
        "Schedule:": [f"{words}{pattern}" if words else "none is stored"],
        "Last success:": [when(job.last_success, now)] if job.last_success else [],
        "Usually takes:": [] if detail.usual_duration is None else [format_runtime(detail.usual_duration)],
        "To prove it:": list(non_empty(job.to_prove)),
        "Missed:": [counted(job.missed_runs, "run")] if job.missed_runs else [],
        "Next runs:": [when(moment, now) for moment in detail.next_runs],
        "Extra runs:": [f"{job.extra_runs:,} queued by hand, not started yet"] if job.extra_runs else [],
    }
    for label, values in lines.items():
        for number, value in enumerate(values):
            paragraph(value, 2, ("" if number else label).ljust(15))
    say()


def when(moment: datetime, now: datetime) -> str:
    return f"{format_moment(moment)}  {format_relative(moment, now)}"


def print_work(heading: str, work: Sequence[Work], now: datetime) -> None:
    def line(each: Work) -> str:
        which = f"{each.size:,} of them" if each.size > 1 else each.id
        return f"{each.job or 'A job'}: {each.state} for {format_duration(now - min(each.since, now))} ({which})"

    print_notes(heading, list(map(line, work)))


def print_runs(detail: JobDetail) -> None:
    runs = detail.runs[:MAX_RUNS_PRINTED]
    say(("Recent runs", "bold"))
    longest = max((run.duration for run in runs if run.duration), default=timedelta.max)
    for run in runs:
        took = "" if run.duration is None else format_runtime(run.duration)
        bar = "" if run.duration is None else "#" * max(1, round(BAR_WIDTH * (run.duration / longest)))
        notes = non_empty(f"{run.attempts} attempts" if (run.attempts or 0) > 1 else "", "extra run" * run.is_extra)
        say(
            f"  {format_moment(run.at) if run.at else '-':22}",
            (f"{run.outcome:10}", OUTCOME_STYLES[run.outcome]),
            f"{took:>8} ",
            (f"{bar:{BAR_WIDTH}} ", "dim"),
            ", ".join(notes),
        )
    if not runs:
        say("  None is known.")
    elif len(detail.runs) > len(runs):
        say(f"  ... and {len(detail.runs) - len(runs):,} more; --json lists them.")
    for note in detail.left_out:
        paragraph(note, 2, style="yellow")
    say()


def print_trend(trend: Trend) -> None:
    say((f"Recorded since {format_moment(trend.since)}", "bold"))
    paragraph(trend.in_words, 2)
    longest = max(totals.mean_duration or timedelta(0) for _, totals in trend.periods) or timedelta.max
    for start, totals in trend.periods if trend.periods[1:] else ():
        mean = totals.mean_duration
        say(
            f"  {start:%Y-%m-%d}{f' {start:%H:%M}' * (trend.unit == 'hour')}{counted(totals.runs, 'run'):>14}",
            (f"{percent(totals.success_rate):>7}", "red" if totals.failed else "green"),
            "" if mean is None else f"{format_runtime(mean):>9} ",
            ("" if mean is None else "#" * max(1, round(BAR_WIDTH * (mean / longest))), "dim"),
        )
    say()


def print_errors(detail: JobDetail) -> None:
    for error in detail.errors:
        last = f", last {format_relative(error.last, detail.now)}" if error.last else ""
        say((f"Error in {counted(error.runs, 'run')}{last}", "bold"))
        if not any(error.message in line for line in error.stack):
            paragraph(error.message, 2)
        for line in error.stack:
            say("  ", (line, "dim" if line[:1].isspace() else ""))
        say()
