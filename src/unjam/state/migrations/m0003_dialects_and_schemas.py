"""A remembered cron pattern spells out its dialect, and an entry's address holds the schema that its URL names."""

import json

from sqlalchemy import Connection, text

from unjam.state.migrations.former_addresses import former_address, schema_in

DIALECTS = {
    "bullmq": {"name": "cron-parser", "day_rule": "cron-parser", "min_fields": 1, "follows_clock_changes": True},
    "cap": {"name": "cds", "day_rule": "both", "digits_only": True, "horizon_days": 1461},
}


def upgrade(connection: Connection, _schema: str | None) -> None:
    for store, job, stored in connection.execute(text("SELECT store, job, record FROM unjam_jobs")).all():
        if cadence := (record := json.loads(stored)).get("cadence"):
            cadence["dialect"] = DIALECTS[cadence["dialect"]] if cadence["pattern"] else None
            values = {"store": store, "job": job, "record": json.dumps(record, separators=(",", ":"))}
            connection.execute(
                text("UPDATE unjam_jobs SET record = :record WHERE store = :store AND job = :job"), values
            )

    for (url,) in connection.execute(text("SELECT DISTINCT url FROM unjam_entries")).all():
        if schema := schema_in(url):
            values = {"url": url, "old": former_address(url), "new": f"{former_address(url)}/{schema}"}
            connection.execute(
                text("UPDATE unjam_entries SET address = :new WHERE url = :url AND address = :old"), values
            )
