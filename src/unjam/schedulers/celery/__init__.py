"""Celery beat: django-celery-beat's tables or RedBeat's keys, the Redis broker, task locks, and results."""

from pathlib import Path

from unjam.schedulers.interface import Declaration
from unjam.settings.table import Option

TASKS = "django_celery_beat_periodictask"
RESULTS = "django_celery_results_taskresult"
BINDING = "_kombu.binding."
BROKER_SIGNS = (f"{BINDING}*", *(f"*{BINDING}{name}" for name in ("celery", "celeryev", "celery.pidbox")))
REDBEAT_SIGNS = ("redbeat:*", "*:schedule", "*:statics")
LOCK_SIGNS = ("qo_*", "SINGLETONLOCK_*")

USE_TZ = Option[bool]("use_tz", bool)  # Django's setting. Where it is off, SQLite and MySQL hold local times.
ASK_WORKERS = Option[bool]("ask_workers", bool, "Let `serve` ask Celery's workers for their schedule and events.")

CELERY = Declaration(
    name="celery",
    title="Celery",
    store="sql",
    signs=(TASKS, RESULTS),
    other_signs=(*BROKER_SIGNS, *REDBEAT_SIGNS, *LOCK_SIGNS),
    looks_for="django-celery-beat table",
    options=(USE_TZ, ASK_WORKERS),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.celery.scheduler:Celery",
)
