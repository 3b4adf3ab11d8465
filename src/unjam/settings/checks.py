"""`[checks.SLUG]`: the jobs that check in."""

import os
import re

from unjam.base.errors import UnjamError
from unjam.base.urls import unquoted
from unjam.settings.source import JobSettings, Thresholds

CHECKS = "checks"  # The name of their source.
SLUG = re.compile(r"[A-Za-z0-9_-]{1,100}")
KEY_VARIABLE = "UNJAM_PING_KEY"


class Check(JobSettings, frozen=True, kw_only=True):
    # The schedule whose outcomes it tells, if it has none of its own.
    source: str | None = None
    job: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.source is None) != (self.job is None):
            raise UnjamError("give source and job together")
        own = ("cron", "every", *Thresholds.__struct_fields__)
        if self.job and (given := next((key for key in own if getattr(self, key) is not None), None)):
            raise UnjamError(f"with source and job, put {given} under that source's job")


def check_slugs(checks: dict[str, Check], sources: set[str]) -> None:
    told: dict[object, str] = {}
    for slug, check in checks.items():
        if not SLUG.fullmatch(slug):
            raise UnjamError(f"the check {slug[:100]!r} needs a name of up to 100 letters, digits, - and _")
        if check.source is not None and check.source not in sources:
            raise UnjamError(f"the check {slug} names the source {check.source!r}, which the file does not have")
        if check.job and told.setdefault((check.source, check.job), slug) != slug:
            raise UnjamError(f"the checks {told[check.source, check.job]} and {slug} name the same job")


def ping_key() -> str:
    """Reads the ping key, which is empty while check-ins are off."""
    return unquoted(os.environ.get(KEY_VARIABLE, ""))
