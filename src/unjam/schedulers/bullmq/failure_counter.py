"""Counts failed jobs into their groups, and keeps only the newest ids of each."""

from collections import Counter

from unjam.model.report import MAX_IDS
from unjam.schedulers.bullmq.failures import Group, group_of
from unjam.schedulers.bullmq.keys import RUN_PREFIXES, run_series_of
from unjam.schedulers.bullmq.record import exact
from unjam.schedulers.bullmq.snapshot import Activity, Failures, add_tally, count_run

MAX_PLAIN_GROUPS = 50
MAX_GROUPS_EACH_SCHEDULE = 5
MAX_TICK_GROUPS = 60_000
RUNS_EACH = 3
PAST_THE_LIMIT = (
    f"Failures in {{}}: the newest {MAX_PLAIN_GROUPS} reasons, and {MAX_GROUPS_EACH_SCHEDULE} for each schedule, "
    "are listed; the rest are counted together."
)


class FailureCounter:
    """Counts pages of failed jobs, which must come newest first."""

    def __init__(self, now: int) -> None:
        self.now = now
        self.groups: dict[Group | str, Failures] = {}  # A kind stands for its failures that are in no group.
        self.groups_of: Counter[str | None] = Counter()
        self.activity: Activity = {}

    def group_for(self, kind: str, group: Group | None) -> Failures:
        if group and group not in self.groups:
            most = MAX_GROUPS_EACH_SCHEDULE if group.series else MAX_PLAIN_GROUPS
            if self.groups_of.get(group.series, 0) >= most or (group.series and len(self.groups) >= MAX_TICK_GROUPS):
                group = None
            else:
                self.groups_of[group.series] += 1
        if (group or kind) not in self.groups:
            self.groups[group or kind] = Failures(kind, group)
        return self.groups[group or kind]

    def add_page(self, ids: list[bytes], rows: list[list[bytes | None]]) -> None:
        # Most of a page has the same few names and reasons, so each pair is grouped only once.
        alike: dict[tuple[bytes | None, bytes | None], Failures] = {}
        may_have_runs = any(map(b"".join(ids).__contains__, RUN_PREFIXES))
        for job_id, (name, reason) in zip(ids, rows, strict=True):
            if may_have_runs and job_id.startswith(RUN_PREFIXES) and (series := run_series_of(exact(job_id) or "")):
                name = job_id.rpartition(b":")[0] if name or reason else None
                if series in self.groups_of or len(self.groups_of) < MAX_TICK_GROUPS:
                    count_run(self.activity, series, exact(job_id) or "", False, self.now)
            group = alike.get((name, reason))
            if group is None:
                if name is None and reason is None:
                    continue
                sort = group_of(exact(job_id) or "", name, reason)
                group = alike[name, reason] = self.group_for(sort.kind, sort)
            group.count += 1
            group.oldest_id = job_id
            if group.count <= MAX_IDS:
                group.ids.append(job_id)

    def add_older(self, older: "FailureCounter") -> None:
        for old in older.groups.values():
            group = self.group_for(old.kind, old.group)
            group.count += old.count
            group.ids, group.oldest_id = (group.ids + old.ids)[:MAX_IDS], old.oldest_id
        for series, hours in older.activity.items():
            for hour, tally in hours.items():
                add_tally(self.activity, series, hour, tally)
