"""Run logs: tables in which jobs record their runs. `guard` writes one, and `reconcile` closes what a crash left."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unjam.runlog.guarding import guard
    from unjam.runlog.reconciling import reconcile

__all__ = ["guard", "reconcile"]

_MODULES = {"guard": "guarding", "reconcile": "reconciling"}


def __getattr__(name: str) -> Any:
    """On first use, so that the rules can be imported without SQLAlchemy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
