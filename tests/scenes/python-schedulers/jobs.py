"""The one job of these programs. Each runs in a folder of its own, on the database in $DATABASE_URL."""

import os
import site
import threading
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

URL = os.environ["DATABASE_URL"]


def work(name, payload=None):
    """Does what the file NAME.does says, and writes what it did to the file `done`."""
    switch = Path(f"{name}.does")
    does = switch.read_text() if switch.exists() else "work"
    with guard_of(name):
        with Path("done").open("a") as done:
            print(name, does, file=done)
        while does == "hang" and switch.exists():
            threading.Event().wait(0.2)
        if does == "throw once":
            switch.unlink()
        if does.startswith("throw"):
            raise ConnectionError("upstream answered 503")


def guard_of(name):
    if not name.startswith("guarded"):
        return nullcontext()
    site.addsitedir(os.environ["UNJAM_PACKAGES"])
    from unjam.runlog import guard

    return guard(name, URL)


def sqlalchemy_url():
    driver = "psycopg" if find_spec("psycopg") else "psycopg2"
    return URL.replace("postgresql:", f"postgresql+{driver}:").replace("mysql:", "mysql+pymysql:")


def start_django(app, **more):
    import django
    import pymysql
    from django.conf import settings
    from django.core.management import call_command
    from sqlalchemy import make_url

    pymysql.install_as_MySQLdb()
    url = make_url(URL)
    database = {"NAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username}
    if url.drivername == "sqlite":  # Otherwise it refuses the second of two writers at once.
        database |= {"ENGINE": "django.db.backends.sqlite3", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    else:
        database |= {"ENGINE": f"django.db.backends.{url.drivername}"}
    more |= {"SECRET_KEY": "for a test", "TIME_ZONE": "America/Los_Angeles"}
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=[app], **more)
    django.setup()
    call_command("migrate", verbosity=0)
