"""Celery with sqlalchemy-celery-beat 0.9 or 0.4. `beat` and `worker` start those; any other argument is code to run."""

import os
import sys
from datetime import UTC, datetime, timedelta

import jobs
from celery import Celery
from sqlalchemy import create_engine
from sqlalchemy.orm import Session
from sqlalchemy_celery_beat import models

IS_OLD = not hasattr(models, "ClockedSchedule")
app = Celery("shop", broker=os.environ["REDIS_URL"])
app.conf.beat_dburi = jobs.sqlalchemy_url()
app.conf.beat_schedule = {"works": {"task": "work", "schedule": 10, "args": ["works", "IBAN-DE02"]}}
app.task(name="work")(jobs.work)


def later(minutes):
    return datetime.now(UTC) + timedelta(minutes=minutes)


def add(name, kind, when, **columns):
    timetable = getattr(models, f"{kind.title()}Schedule")(**when)
    session.add(timetable)
    session.flush()
    columns |= {f"{kind}_id": timetable.id} if IS_OLD else {"schedule_model": timetable}
    session.add(models.PeriodicTask(name=name, task="work", args=f'["{name}", "IBAN-DE02"]', **columns))


def every(name, seconds=10, **columns):
    add(name, "interval", {"every": seconds, "period": "seconds"}, **columns)


def change(name, **values):
    session.query(models.PeriodicTask).filter_by(name=name).one().update(**values)


if sys.argv[1] == "beat":
    app.start(["beat", "--scheduler", "sqlalchemy_celery_beat.schedulers:DatabaseScheduler"])
elif sys.argv[1] == "worker":
    app.start(["worker", "--pool", "threads", "--concurrency", "100"])
else:
    engine = create_engine(app.conf.beat_dburi).execution_options(schema_translate_map={"celery_schema": None})
    models.ModelBase.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        exec(sys.argv[1])
