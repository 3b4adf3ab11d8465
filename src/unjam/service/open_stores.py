"""The stores of one scan."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from unjam.base.errors import UnjamError
from unjam.base.text import Progress
from unjam.schedulers.interface import Declaration
from unjam.stores import StoreKind

if TYPE_CHECKING:
    from unjam.stores.redis.store import RedisStore
    from unjam.stores.sql.store import SqlStore


class OpenStores(ExitStack[bool | None]):
    """Opens each store when it is first needed. If one does not answer, the other is still read."""

    def __init__(
        self, store: "Callable[[StoreKind], RedisStore | SqlStore]", progress: Progress, watching: bool
    ) -> None:
        super().__init__()
        self._store, self._progress, self._watching = store, progress, watching
        self._tried: set[StoreKind] = set()
        self.errors: dict[StoreKind, UnjamError] = {}

    def answers(self, kind: StoreKind) -> bool:
        if kind not in self._tried:
            self._tried.add(kind)
            try:
                self.enter_context(self._store(kind).opened(self._progress, watching=self._watching))
            except UnjamError as error:
                self.errors[kind] = error
        return kind not in self.errors

    def shows(self, declaration: Declaration, kind: StoreKind) -> bool:
        return self.answers(kind) and self._store(kind).shows(declaration.signs_in(kind))
