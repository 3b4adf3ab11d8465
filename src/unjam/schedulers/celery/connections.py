"""What a Redis server's connections show of Celery's workers.

A worker subscribes as it boots, by default twice. A server's `timeout` leaves subscriptions open, but closes the
connection with which a full worker asks for messages.
"""

from collections.abc import Sequence
from itertools import pairwise

from unjam.stores.redis.connection import Connection, text
from unjam.stores.redis.server import client_fields

Client = dict[str, str]  # A line of CLIENT LIST.

BOOT_SECONDS = 4


def clients_of(redis: Connection) -> tuple[list[Client], list[Client]]:
    """The clients of its database that ask for messages, and those that are subscribed."""
    (listing,) = redis.call(("CLIENT", "LIST"))
    clients = [each for each in map(client_fields, text(listing).splitlines()) if each.get("db") == str(redis.database)]
    subscribers = [client for client in clients if int(client.get("psub", 0)) and client.get("name") != "unjam"]
    return [client for client in clients if client.get("cmd") == "brpop"], subscribers


def process_age(asking: Client, subscribers: Sequence[Client]) -> int:
    """The seconds for which its worker may have run. Without a subscription of its own age, it may be as old as any."""
    own = [subscriber for subscriber in subscribers if came_with(subscriber, asking)]
    return max(int(client["age"]) for client in (asking, *(own or subscribers)))


def hides_a_worker(asking: Sequence[Client], subscribers: Sequence[Client]) -> bool:
    """Whether a worker is subscribed and has no connection that asks. A monitor such as Flower subscribes only once."""
    spare = [each for each in subscribers if not any(came_with(each, client) for client in asking)]
    reconnected = sum(not any(came_with(each, client) for each in subscribers) for client in asking)
    spare.sort(key=lambda client: (host_of(client), int(client["age"])))
    pairs = [(new, old) for new, old in pairwise(spare) if host_of(new) == host_of(old) and came_with(old, new)]
    return len({client["id"] for pair in pairs for client in pair}) // 2 > reconnected


def came_with(subscriber: Client, other: Client) -> bool:
    return -1 <= int(subscriber["age"]) - int(other["age"]) <= BOOT_SECONDS


def host_of(client: Client) -> str:
    return client["addr"].rpartition(":")[0]
