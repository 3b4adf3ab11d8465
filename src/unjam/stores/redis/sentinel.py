"""Asks sentinels where their master is."""

from collections.abc import Iterator
from contextlib import closing

import hiredis
from msgspec.structs import replace

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.stores.redis.connect import CONNECT_SECONDS, REPLY_SECONDS, LoginRefused, ask, connect
from unjam.stores.redis.connection import pairs
from unjam.stores.redis.pipeline import ErrorReply
from unjam.stores.redis.tls import Untrusted
from unjam.stores.redis.url import RedisUrl


def find_master(url: RedisUrl) -> RedisUrl:
    """Gives the master that the sentinels name now."""
    if not url.master_name:  # The store's address has the name in it, so it cannot be filled in this late.
        name = only_master(url)
        raise UnjamError(f"the sentinels named no master when unjam started: add ?master_name={name} to the URL")
    problems = [f"no sentinel that answered knows a working master named {url.master_name}"]
    for masters in answers_of_sentinels(url, problems):
        for master in masters:
            flags = master.get("flags", "").split(",")
            if master.get("name") == url.master_name and "master" in flags and not {"s_down", "o_down"} & {*flags}:
                return replace(url, host=master["ip"], port=int(master["port"]))
    raise UnjamError(problems[-1])


def only_master(url: RedisUrl) -> str:
    """Gives the name of the one master that the sentinels watch."""
    problems = ["no sentinel answered with the name of a master"]
    for masters in filter(None, answers_of_sentinels(url, problems)):
        if len(names := sorted(master["name"] for master in masters)) > 1:
            raise UnjamError(
                f"the sentinels watch {listed(names, 10)}: add ?master_name=NAME to the URL, "
                "with the name in Celery's broker_transport_options"
            )
        return names[0]
    raise UnjamError(problems[-1])


def answers_of_sentinels(url: RedisUrl, problems: list[str]) -> Iterator[list[dict[str, str]]]:
    """Yields the masters that each sentinel knows. What the user can correct is added to `problems`."""
    seconds = min(CONNECT_SECONDS, REPLY_SECONDS / (len(url.sentinels) + 1))
    for host, port in url.sentinels:
        sentinel = RedisUrl(
            host=host, port=port, tls=url.tls, username=url.sentinel_username, password=url.sentinel_password
        )
        try:
            yield masters_known_to(sentinel, seconds)
        except LoginRefused:
            problems.append("the sentinels want their own password: add ?sentinel_password=PASSWORD")
        except Untrusted as error:
            problems.append(str(error))
        except (UnjamError, ErrorReply, OSError, hiredis.ProtocolError):
            continue


def masters_known_to(sentinel: RedisUrl, seconds: float) -> list[dict[str, str]]:
    node = connect(sentinel, seconds=seconds)
    with closing(node.channel):
        node.channel.settimeout(seconds)
        masters = [[word.decode(errors="replace") for word in fields] for fields in ask(node, "SENTINEL", "MASTERS")]
    return list(map(pairs, masters))
