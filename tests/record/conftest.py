from tests.watch.conftest import any_state, receiver, state  # noqa: F401
