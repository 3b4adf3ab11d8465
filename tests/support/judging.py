"""Judges facts as a scan does, without a store."""

from unjam.health.judge import Reading, judge
from unjam.health.parts import HEALTHY_STORE, part_of
from unjam.model.memory import Memory
from unjam.schedulers.registry import kinds, options
from unjam.settings.source import Source


def a_source(url="", name="app", **settings):
    """Takes schedulers' options among the settings, as unjam.toml does."""
    own = {option.name: settings.pop(option.name) for option in options() if option.name in settings}
    return Source(name=name, url=url, options=own, **settings)


def judged(*rules, store=HEALTHY_STORE):
    """The report on the facts of these `Rules`, which share a source."""
    parts = [part_of(each, kinds(), type(each).__name__, store=store) for each in rules]
    return judge(Reading(now=rules[-1].now, parts=parts), Memory(), rules[0].source, kinds())[0]
