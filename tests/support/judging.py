"""Judges facts as a scan does, without a store."""

from unjam.health.judge import judge, report_on
from unjam.schedulers.registry import kinds, options
from unjam.settings.source import Source


def a_source(url="", name="app", **settings):
    """Takes schedulers' options among the settings, as unjam.toml does."""
    own = {option.name: settings.pop(option.name) for option in options() if option.name in settings}
    return Source(name=name, url=url, options=own, **settings)


def judged(*rules):
    """The report on the facts of these `Rules`, which share a source."""
    parts = [judge(each, kinds(), type(each).__name__) for each in rules]
    return report_on(rules[0].source, parts, kinds(), rules[-1].now)
