"""One DAG for each state, faulty or healthy, for Airflow 3 and 2."""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pendulum
import switched_job
from airflow import DAG
from airflow.timetables.events import EventsTimetable
from dateutil.relativedelta import relativedelta

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import Asset, AssetOrTimeSchedule, CronTriggerTimetable

    ASSETS = "assets"
except ImportError:
    from airflow.datasets import Dataset as Asset
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import PythonOperator
    from airflow.timetables.datasets import DatasetOrTimeSchedule as AssetOrTimeSchedule
    from airflow.timetables.trigger import CronTriggerTimetable

    ASSETS = "datasets"

FOLDER = Path(os.environ["JOB_FOLDER"])
STAGED = datetime.fromtimestamp(int((FOLDER / "staged").read_text()), UTC)
MINUTELY, LONG_AGO = "* * * * *", STAGED - timedelta(days=400)
# No daily tick falls within the test.
DAILY = f"0 {(STAGED.hour + 12) % 24} * * *"
DAILY_IN_TOKYO = f"0 {(STAGED.hour + 21) % 24} * * *"
ORDERS = Asset("orders")


def throw(password):
    raise RuntimeError("the ledger is locked")


def hang():
    while (FOLDER / "staged").exists():
        time.sleep(1)


def dag(name, schedule, run=None, arguments=(), retries=0, **options):
    usual = {"start_date": LONG_AGO, "catchup": False, "is_paused_upon_creation": False}
    with DAG(name, schedule=schedule, **usual | options) as globals()[name]:
        if run:
            PythonOperator(task_id="work", python_callable=run, op_args=arguments, retries=retries)
        else:
            EmptyOperator(task_id="work")


dag("healthy", MINUTELY, switched_job.run)
dag("daily", DAILY)
dag("yearly", "@yearly", start_date=LONG_AGO - timedelta(days=400))
dag("in_tokyo", DAILY_IN_TOKYO, start_date=pendulum.instance(LONG_AGO).in_timezone("Asia/Tokyo"))
dag("fixed_offset", DAILY_IN_TOKYO, start_date=pendulum.instance(LONG_AGO).in_timezone(pendulum.FixedTimezone(32400)))
dag("interval", timedelta(minutes=2))
dag("long_interval", timedelta(days=1, hours=2), start_date=STAGED - timedelta(days=1, hours=3))
dag("relative", relativedelta(months=1), start_date=STAGED - timedelta(days=40))
dag("catches_up", DAILY, catchup=True, max_active_runs=1, start_date=STAGED - timedelta(days=4))
dag("once", "@once")
dag("past_its_end", DAILY, catchup=True, start_date=LONG_AGO, end_date=LONG_AGO + timedelta(days=1))
dag("not_begun", DAILY, start_date=STAGED + timedelta(days=30))
dag("by_hand", None)
dag("follows_asset", [ORDERS])
dag("asset_or_time", AssetOrTimeSchedule(timetable=CronTriggerTimetable(DAILY, timezone="UTC"), **{ASSETS: [ORDERS]}))
EVENTS = [pendulum.instance(STAGED + timedelta(days=days)) for days in (-1, 20)]
dag("own_timetable", EventsTimetable(EVENTS, description="2 times in each quarter"), catchup=True)
dag("paused", MINUTELY, is_paused_upon_creation=True)
dag("resumed", DAILY, is_paused_upon_creation=True)
dag("retries", DAILY, throw, ["hunter2-payload"], retries=3)

dag("throws", MINUTELY, throw, ["hunter2-payload"])
dag("pauses_itself", MINUTELY, throw, ["hunter2-payload"], max_consecutive_failed_dag_runs=1)
if not os.environ.get("ONE_TASK_AT_A_TIME"):
    dag("hangs", MINUTELY, hang, max_active_runs=1)
    dag("long_run", DAILY, hang, max_active_runs=1)
