"""Real nginx, with the configuration that docs/operate/deployment.md shows."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

from support.certificates import make_certificate
from support.server import free_port, until
from support.system import need

PAGE = Path(__file__).parents[2] / "docs" / "operate" / "deployment.md"
# nginx's defaults, but for where it keeps its files.
FRAME = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    include roost.conf;
}
"""


@contextlib.contextmanager
def nginx(folder, server):
    """Gives its port, where it speaks TLS for 127.0.0.1, and the certificate to trust."""
    port, (shown,) = free_port(), re.findall("```nginx\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:3000": f"127.0.0.1:{server.port}",
        "/etc/ssl/roost": str(folder),
    }.items():
        assert old in shown
        shown = shown.replace(old, new)
    (folder / "roost.conf").write_text(shown)
    (folder / "nginx.conf").write_text(FRAME)
    certificate, _ = make_certificate(folder, "IP:127.0.0.1")

    def is_up():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [need("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:
        try:
            until(is_up)
            yield port, certificate
        finally:
            process.kill()
