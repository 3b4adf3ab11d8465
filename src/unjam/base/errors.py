"""Errors whose message is one line for the user, never a traceback."""


class UnjamError(Exception):
    """Wrong usage, or a store that cannot be read or written. The message names the cause."""


class NothingFound(UnjamError):
    """The store answered, and holds nothing that a scheduler can read."""


class Refused(UnjamError):
    """A change that unjam will not make. Nothing was written."""


class NotNeeded(Refused):
    """A last look shows that the store has changed since the scan, so the repair is skipped."""


class ConnectionLost(UnjamError):
    """The store stopped answering, so there is no use in asking it about another scheduler."""
