"""The scenes' Celery application, driven by a script that is written in the test."""

from textwrap import dedent

from tests.support.programs import python_of
from tests.support.scenes import DEFAULT_RELEASE, SCENES, _Process

ANSWERING = """
print("null", flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line), default=lambda _: None), flush=True)
"""


class Application(_Process):
    """Runs `script` with `lib` imported. Then `app.send("len(lib.runs('x'))")` gives that expression's value."""

    def __init__(self, script, redis_url, database_url=""):
        command = [python_of("celery"), "-c", f"import json, sys, lib\n{dedent(script)}\n{ANSWERING}"]
        stores = {"REDIS_URL": redis_url, "DATABASE_URL": database_url}
        super().__init__(command, SCENES / "celery", stores, DEFAULT_RELEASE, None)
        self.read()
