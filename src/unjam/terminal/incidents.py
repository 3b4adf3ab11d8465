"""An incident with its timeline."""

from unjam.base.clock import format_duration, format_moment, utcnow
from unjam.base.text import counted
from unjam.service.incidents import IncidentReport
from unjam.terminal.findings import LABEL_WIDTH, print_headline
from unjam.terminal.output import paragraph, say

FIRST_EVENTS, LAST_EVENTS, MAX_ERRORS = 6, 10, 5


def print_incident(report: IncidentReport) -> None:
    incident, events = report.incident, report.timeline
    length = format_duration((incident.ended or utcnow()) - incident.began)
    print_headline(incident.level, incident.description.headline)
    paragraph(f"{incident.kind}  {incident.id}  source {incident.source}", LABEL_WIDTH, style="dim")
    style = "green" if incident.outcome == "recovered" else "" if incident.ended else "yellow"
    paragraph(
        f"{incident.status} after {length}." if incident.ended else f"{incident.status}: {length} so far.",
        2,
        style=style,
    )
    for sentence in incident.description.details[:2]:
        paragraph(sentence, 2)
    for error in incident.errors[:MAX_ERRORS]:
        times = " to ".join(dict.fromkeys(format_moment(at.replace(microsecond=0)) for at in (error.first, error.last)))
        paragraph(f"{counted(error.runs, 'run')}, {times}: {error.message}", 2, "Error: ")
    left_out = range(FIRST_EVENTS, len(events) - LAST_EVENTS)
    for number, event in enumerate(events):
        if number not in left_out:
            paragraph(event.text, 2, f"{format_moment(event.at.replace(microsecond=0))}  ")
        elif number == left_out.start:
            say(f"  ... and {len(left_out):,} more; --json lists them all.")
    say()
