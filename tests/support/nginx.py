"""A throwaway nginx on loopback."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.ports import free_port
from tests.support.programs import nginx_binary
from tests.support.servers import _launch

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {{}}
http {{
    access_log off;
    {temporary}
    server {{ listen 127.0.0.1:{port}; {locations} }}
}}"""


@contextmanager
def nginx(locations):
    """Gives its URL."""
    temporary = " ".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with tempfile.TemporaryDirectory(prefix="unjam-nginx-") as name:
        folder, port = Path(name), free_port()
        (folder / "nginx.conf").write_text(CONFIG.format(port=port, temporary=temporary, locations=locations))
        command = [nginx_binary(), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with _launch(command, folder / "log", ("event method",)) as process:
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                process.kill()
