"""`--help` for people: Typer's own shows Python types and ranges, and cuts descriptions off."""

import inspect
import re
from typing import Any

from typer.core import TyperArgument, TyperCommand

TYPER_NOTES = re.compile(r"; [\d<=]*x[<>=\d]+(?=\]$)|\s*\[(?:[\d<=]*x[<>=\d]+|required)\]$")


class PlainCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if isinstance(each, TyperArgument))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                title, name = (
                    ("Arguments", str(each.metavar)) if isinstance(each, TyperArgument) else ("Options", record[0])
                )
                sections[title].append((name, TYPER_NOTES.sub("", record[1])))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def get_short_help_str(self, limit: int = 45) -> str:
        """Gives the whole first sentence of the help."""
        return re.split(r"(?<=\.)\s", " ".join(inspect.cleandoc(self.help or "").split()))[0]
