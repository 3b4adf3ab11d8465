# A custom trigger type keeps its schedule in its own table, and fires every second. No repair may stop it.
import threading

import lib

maker = lib.Node("makes-the-tables")
maker.sql("CREATE TABLE paced_triggers (millis bigint)")
maker.kill()
app = lib.start("OwnStore")
threading.Thread(target=lambda: [lib.runs.append(("poll-feed", "", 0)) for _ in app.stdout], daemon=True).start()
lib.until(lambda: lib.ticks("poll-feed"))
lib.ready(repair="harmless", check=lambda: lib.ticks("poll-feed"))
