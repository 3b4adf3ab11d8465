"""Changes a job's pickled state without unpickling it, which could run any code."""

import operator
import pickle
from collections.abc import Callable
from datetime import datetime


class Call:
    """Is pickled as a call, which whoever loads the pickle makes."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.function, self.arguments


def with_next_run(job_state: bytes, due: datetime) -> bytes:
    """Gives a state that APScheduler loads as the old one with this time. It stores a plain one when it is due."""
    return pickle.dumps(Call(operator.or_, Call(pickle.loads, job_state), {"next_run_time": due}))
