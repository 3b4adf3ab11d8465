import inspect
import time


def wait_until(condition, timeout=30.0, interval=0.05):
    """Call `condition` until it returns something true, and return that. Fails the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            what = inspect.getsource(condition).strip() if inspect.isfunction(condition) else condition
            raise AssertionError(f"not true after {timeout:g} s: {what}")
        time.sleep(interval)
    return result
