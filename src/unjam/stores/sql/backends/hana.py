"""SAP HANA."""

from sqlalchemy import URL, Engine, NullPool, create_engine, func

from unjam.stores.sql.backends.backend import Backend, EngineOptions
from unjam.stores.sql.expressions import Expression, constant

TIMEOUTS = {"connectTimeout": "4000", "communicationTimeout": "60000", "reconnect": "false"}


class Hana(Backend):
    schemes, driver, extra = ("hana",), "hana+hdbcli", "hana"
    clock = "CURRENT_UTCTIMESTAMP"
    compares_large_texts = False
    catalog_query = """
        SELECT SCHEMA_NAME, OBJECT_NAME, CASE OBJECT_TYPE WHEN 'VIEW' THEN 1 ELSE 0 END,
          CASE SCHEMA_NAME WHEN CURRENT_SCHEMA THEN 1 ELSE 0 END
        FROM SYS.OBJECTS WHERE OBJECT_TYPE IN ('TABLE', 'VIEW') AND SCHEMA_NAME <> 'SYS'"""

    def engine(self, url: URL, options: EngineOptions) -> Engine:
        return create_engine(url.set(query={**TIMEOUTS, **url.query}), poolclass=NullPool)

    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        return func.json_value(document, constant(f"$.{key}"))

    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        return func.seconds_between(constant("1970-01-01"), time)
