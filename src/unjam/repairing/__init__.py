"""From findings to journalled writes. It knows no system: each makes its own changes, through `System`."""

from unjam.repairing.making import apply, run_now, settle, undo
from unjam.repairing.planning import Plan, plan

__all__ = ["Plan", "apply", "plan", "run_now", "settle", "undo"]
