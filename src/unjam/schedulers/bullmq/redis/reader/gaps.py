"""What a scan could not see, or saw only part of."""

from unjam.base.text import listed
from unjam.schedulers.bullmq.keys import QueueName


class Gaps:
    """One sentence for each kind of gap, however many queues have it."""

    def __init__(self) -> None:
        self.places: dict[str, dict[str, None]] = {}
        self.hides_schedules = False

    def add(self, sentence: str, place: QueueName | str = "") -> None:
        """`{}` in the sentence stands for the places."""
        self.places.setdefault(sentence, {})[str(place)] = None

    def sentences(self) -> list[str]:
        return [sentence.replace("{}", listed(list(places), 5), 1) for sentence, places in self.places.items()]
