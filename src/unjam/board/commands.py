"""What a read-only board shows in place of its buttons: whole commands, which hold no password."""

import json
import shlex
from collections.abc import Mapping, Sequence

from unjam.model.report import Finding, Job
from unjam.service.sources import default_name
from unjam.settings.source import Source
from unjam.state.entry import JournalEntry

Option = tuple[str, str]
# Those of the scan's options that the other commands take.
OF_RUN_NOW = ("--queue", "--prefix", "--schema", "--config")
OF_UNDO = ("--service-key", "--config")


class Commands:
    """Writes commands with the `options` of `unjam scan` that this process was given, since findings depend on them."""

    def __init__(self, sources: Mapping[str, Source], options: Sequence[Option]) -> None:
        self.sources, self.options = sources, options

    def repair(self, finding: Finding, *, whole_kind: bool = False) -> str:
        """Returns the command that repairs a finding, or every finding of its kind in the source."""
        job = ["--job", finding.job] if finding.job and not whole_kind else []
        is_safe = finding.repair is not None and finding.repair.safety == "safe"
        also = [] if is_safe else ["--also", finding.kind if whole_kind else finding.id]
        return self._command("fix", finding.source, "--apply", "--only", finding.kind, *job, *also)

    def retry(self, finding: Finding) -> str:
        return self._command("retry", finding.source, "--finding", finding.id)

    def run_now(self, job: Job) -> str:
        return self._command("run-now", job.source, job.key, only=OF_RUN_NOW)

    def undo(self, entry: JournalEntry) -> str:
        source = next((name for name, each in self.sources.items() if entry.address in each.addresses), None)
        return self._command(f"undo {entry.id}", source, only=OF_UNDO)

    def retirement(self, finding: Finding, gone: Sequence[Finding]) -> str:
        """Returns the `[[ignore]]` rules that retire the missing schedules in `gone`."""
        rules = [
            {"source": f.source, "kind": f.kind, "queue": f.queue, "job": f.job, "id": f.variant and f.id} for f in gone
        ]
        rules += [] if finding in gone else [{"id": finding.id}]
        lines = ([f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in rule.items() if v] for rule in rules)
        return "\n\n".join("\n".join(["[[ignore]]", *rule, 'reason = "retired"']) for rule in lines)

    def _command(self, verb: str, name: str | None, *words: str, only: Sequence[str] = ()) -> str:
        """Returns a whole command. One that takes all the options also names the application's other store."""
        source = self.sources.get(name or "")
        store = word_for(source) if source else ""
        other = word_for(source.joined) if source and source.joined and not only else ""
        wanted = (option for option in self.options if not only or option[0] in only)
        options = [word for option in wanted if not (store and option[0] == "--service-key") for word in option]
        return " ".join(filter(None, ("unjam", verb, store, other, shlex.join([*words, *options]))))


def word_for(source: Source) -> str:
    """Returns how the command line names a source, or nothing if only `--service-key` or a binding gives it."""
    if source.urls or not source.name.startswith(default_name(source.url)):
        return shlex.quote(source.name)
    if source.url_env:
        return f'"${source.url_env}"'
    return "" if source.service_key or source.binding is not None else shlex.quote(source.shown_url)
