"""What a scan could not see, or saw only part of."""

from collections.abc import Collection, Sequence

from unjam.base.text import listed
from unjam.model.facts import Gap
from unjam.schedulers.bullmq.keys import QueueName

# Those that only going through every key can find.
CENSUS_KINDS = ("dangling-reference", "stranded-job", "stale-dedup-key", "split-key-prefix")


class Gaps:
    """One sentence for each kind of gap, however many queues have it."""

    def __init__(self) -> None:
        self.places: dict[Gap, dict[str, None]] = {}

    def add(
        self, sentence: str, place: QueueName | str = "", *, hides_schedules: bool = False, hides: tuple[str, ...] = ()
    ) -> None:
        """Adds a gap. `{}` in the sentence stands for the places, and `hides` are kinds."""
        self.places.setdefault(Gap(sentence, hides_schedules, hides), {})[str(place)] = None

    def all(self) -> list[Gap]:
        return [
            Gap(gap.sentence.replace("{}", listed(sorted(places), 5), 1), gap.hides_schedules, gap.hides_kinds)
            for gap, places in self.places.items()
        ]


def choose(names: Collection[QueueName], queues: Sequence[str], prefixes: Sequence[str], gaps: Gaps) -> list[QueueName]:
    """Returns the queues that were asked for. One that is not there is a gap."""
    under_prefix = [name for name in sorted(names) if not prefixes or name.prefix in prefixes]
    wanted = [name for name in under_prefix if not queues or spellings_of(name) & set(queues)]
    for asked in queues:
        if not any(asked in spellings_of(name) for name in wanted):
            gaps.add("No such queue: {}.", asked)
    return wanted


def spellings_of(name: QueueName) -> set[str]:
    return {name.name, name.name.strip("{}"), f"{name.prefix}:{name.name}"}
