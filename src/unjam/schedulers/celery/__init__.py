"""Celery beat: django-celery-beat's tables or RedBeat's keys, the Redis broker, task locks, and results."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from unjam.schedulers.interface import Declaration
from unjam.settings.table import Option

TASKS = "django_celery_beat_periodictask"
RESULTS = "django_celery_results_taskresult"
# sqlalchemy-celery-beat's. A mapping reads its schedules, and their broker is reported beside them.
MAPPED_BEAT = ("celery_periodictaskchanged", "celery_periodic_task_changed")
BINDING = "_kombu.binding."
USUAL_EXCHANGES = ("celery", "celeryev", "celery.pidbox")
BROKER_SIGNS = (f"{BINDING}*", *(f"*{BINDING}{name}" for name in USUAL_EXCHANGES))
REDBEAT_SIGNS = ("redbeat:*", "*:schedule", "*:statics")
LOCK_SIGNS = ("qo_*", "SINGLETONLOCK_*")

USE_TZ = Option[bool]("use_tz", bool)  # Django's setting. Where it is off, SQLite and MySQL hold local times.
RESULTS_DB = Option[int]("results_db", Annotated[int, Meta(ge=0)])  # Of the Redis backend, on the broker's server.
VISIBILITY_TIMEOUT = Option[int]("visibility_timeout", Annotated[int, Meta(ge=1)])  # In seconds, as Celery has it.
ASK_WORKERS = Option[bool]("ask_workers", bool, "Let `serve` ask Celery's workers for their schedule and events.")

CELERY = Declaration(
    name="celery",
    title="Celery",
    store="sql",
    signs=(TASKS, RESULTS, *(f"*.{table}" for table in MAPPED_BEAT)),
    other_signs=(*BROKER_SIGNS, *REDBEAT_SIGNS, *LOCK_SIGNS),
    queue_signs=BROKER_SIGNS,
    options=(USE_TZ, RESULTS_DB, VISIBILITY_TIMEOUT, ASK_WORKERS),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.celery.scheduler:Celery",
)
