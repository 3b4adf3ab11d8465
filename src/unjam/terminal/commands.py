"""The commands that a report tells its reader to run."""

import shlex
import sys
from collections.abc import Sequence

from unjam.base.urls import mask_word
from unjam.model.report import Finding

# Options that say what to do, not where to look, with how many words each takes.
NOT_CARRIED_OVER = {"--json": 1, "--apply": 1, "--also": 2, "--only": 2, "--job": 2, "--fail-on": 2}


def fix_command(arguments: Sequence[str] | None = None) -> str:
    """Gives `unjam fix` with the sources and thresholds of the running command, without passwords."""
    words, kept = list(sys.argv[2:] if arguments is None else arguments), []
    while words:
        option, has_value, _ = words[0].partition("=")
        if option in NOT_CARRIED_OVER:
            del words[: 1 if has_value else NOT_CARRIED_OVER[option]]
        else:
            kept.append(mask_word(words.pop(0)))
    return shlex.join(["unjam", "fix", *kept])


def applying_command() -> str:
    """Gives the running `unjam fix` with `--apply`, which makes exactly the plan that was shown."""
    return shlex.join(["unjam", *(mask_word(word) for word in sys.argv[1:] if word != "--apply"), "--apply"])


def repair_command(fix: str, finding: Finding) -> str:
    needs_naming = finding.repair is not None and finding.repair.safety == "confirm"
    return f"{fix} --apply --also {finding.id}" if needs_naming else f"{fix} --apply"


def retry_command(fix: str, finding: Finding) -> str:
    return f"unjam retry{fix.removeprefix('unjam fix')} --finding {finding.id}"
