"""Vendure with its BullMQ plugin, and one task that runs every minute. The shop is in jobs/vendure.js."""

import json
import os
import shutil
from urllib.parse import urlsplit

from tests.apps.application import HERE, Application, one_at_a_time
from tests.support.programs import node_binary

PACKAGES = HERE / "requirements" / "vendure"
SHOP = HERE / "jobs" / "vendure.js"


class Vendure(Application):
    name = "vendure"
    title = "Vendure 3.8.2"
    job = "close-ledger"

    def install(self):
        """Install the packages of the lock file. Its copy in `installed` says that this has been done."""
        wanted, installed = PACKAGES / "package-lock.json", self.tools / "installed"
        with one_at_a_time(self.name):
            if not installed.exists() or installed.read_text() != wanted.read_text():
                shutil.rmtree(self.tools, ignore_errors=True)
                shutil.copytree(PACKAGES, self.tools)
                env = os.environ | {"PATH": f"{node_binary().parent}{os.pathsep}{os.environ['PATH']}"}
                self.run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=self.tools, env=env)
                shutil.copyfile(wanted, installed)

    @property
    def urls(self):
        return [self.database_url, self.redis.url]

    @property
    def environment(self):
        return {
            "NODE_PATH": str(self.tools / "node_modules"),
            "VENDURE_DISABLE_TELEMETRY": "true",
            "SHOP_DATABASE": json.dumps(connection_options(self.database_url)),
            "SHOP_REDIS_PORT": str(self.redis.port),
        }

    def migrate(self):
        self.migrate_once(node_binary(), SHOP, "tables")

    def start(self):
        self.spawn("scheduler", node_binary(), SHOP, "worker", ready="Worker started")


def connection_options(database_url):
    """Gives TypeORM's options. Its SQLite is sql.js, which needs no compiler."""
    url = urlsplit(database_url)
    if url.scheme == "sqlite":
        return {"type": "sqljs", "location": url.path[1:], "autoSave": True}
    place = {"host": url.hostname, "port": url.port, "username": url.username, "database": url.path[1:]}
    return {"type": url.scheme.replace("postgresql", "postgres")} | place
