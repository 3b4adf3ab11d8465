"""The demo in a terminal: scan, repair, and watch the jobs run again."""

import sys
import time
from collections import Counter

from unjam.base.errors import UnjamError
from unjam.demo.stage import Stage
from unjam.model.report import Finding, Report
from unjam.service.fixing import fix
from unjam.service.planning import plan
from unjam.service.session import scan_sources
from unjam.terminal.output import paragraph, say
from unjam.terminal.report import print_report

STOPPING_KINDS = ("blocked-job-id", "scheduler-not-armed", "outbox-wedge")  # Those whose repair leads to a run.
RUN_LIMIT_SECONDS = 20


def give_tour(stage: Stage) -> None:
    heading("1. What has stopped, and why", "unjam scan")
    before = scan(stage)
    print_report(before)
    say()

    # On throwaway stores, the repairs that need confirming can be confirmed too.
    also = list(dict.fromkeys(finding.kind for finding in plan(before).held))
    heading("2. Repairs", " ".join(["unjam fix --apply", *(f"--also {kind}" for kind in also)]))
    runs_before = stage.queue_runs.copy()
    result = fix(stage.sources, apply=True, also=also, actor="demo", pauses=())
    for entry in result.entries.values():
        paragraph(entry.message, 2, "- ", style="" if entry.is_applied else "red")
    say()

    heading("3. Afterwards")
    stopped = [f for f in result.plan.steps if f.kind in STOPPING_KINDS and result.entries[f.id].is_applied]
    deadline = time.monotonic() + RUN_LIMIT_SECONDS
    while True:
        after, runs = scan(stage), stage.queue_runs - runs_before
        silent = [finding for finding in stopped if not has_run(finding, before, after, runs)]
        if not silent or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    print_outcome(stopped, silent, after)


def scan(stage: Stage) -> Report:
    report = scan_sources(stage.sources)
    for source in report.sources:
        if source.error:
            raise UnjamError(f"the demo's store {source.name} could not be checked: {source.error}")
    return report


def has_run(finding: Finding, before: Report, after: Report, queue_runs: Counter[str]) -> bool:
    """Whether the worker or the application's last-run table shows a new run. That the finding is gone is no proof."""
    earlier, later = (
        [job.last_success for job in report.jobs if (job.source, job.name) == (finding.source, finding.job)]
        for report in (before, after)
    )
    return finding.job in queue_runs or earlier != later


def print_outcome(stopped: list[Finding], silent: list[Finding], after: Report) -> None:
    for finding in stopped:
        if finding in silent:
            paragraph(f"{finding.job} has not run yet.", 2, "- ", style="red")
        elif finding.kind == "blocked-job-id":
            paragraph(f"{finding.job} ran once. It jams again until its producer uses deduplication.", 2, "- ", "green")
        else:
            paragraph(f"{finding.job} is running again.", 2, "- ", style="green")
    for finding in after.findings:
        if finding.needs_attention and not finding.caused_by and not finding.repair:
            paragraph(f"{finding.summary}. Only a restart of its worker can safely fix that.", 2, "- ", style="yellow")
    say()
    say("Your own store:  ", ("unjam scan redis://localhost", "cyan"))
    say("The board:       ", ("unjam demo --serve", "cyan"))


def heading(title: str, command: str = "") -> None:
    say((title, "bold underline"))
    if command:
        say((f"$ {command}", "cyan"))
    say()
    sys.stdout.flush()
