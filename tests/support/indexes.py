"""Stand-ins on loopback for PyPI, npm and any web server."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class _Quiet(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.site.authorization in (None, self.headers["Authorization"]):
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *arguments):
        pass


class Site:
    """Serves a folder. With `authorization`, it refuses requests that lack that header."""

    def __init__(self, folder, authorization=None):
        self.authorization = authorization
        folder.mkdir()
        self.folder = folder
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder))
        self._server.site = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def put(self, path, data):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(data)

    def wheel(self, name, files, version="1.0", script=None):
        path = f"simple/{name}/{name}-{version}-py3-none-any.whl"
        self.put(path, wheel(name, files, version, script))

    def sdist(self, name, code, files):
        """Its build runs `code`, and then gives a wheel of `files`."""
        built = f"{name}-1.0-py3-none-any.whl"
        backend = f"""{code}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    open(folder + "/{built}", "wb").write({wheel(name, files)!r})
    return "{built}"
"""
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
        inside = {f"{name}-1.0/backend.py": backend, f"{name}-1.0/pyproject.toml": project}
        self.put(f"simple/{name}/{name}-1.0.tar.gz", tar_gz(inside))

    def npm(self, name, files, **about):
        about |= {"name": name, "version": "1.0.0"}
        files = {"package.json": json.dumps(about), **files}
        data = tar_gz({f"package/{path}": text for path, text in files.items()})
        self.put(f"{name}.tgz", data)
        dist = {"tarball": f"{self.url}/{name}.tgz", "shasum": hashlib.sha1(data).hexdigest()}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}}
        self.put(
            name, json.dumps(listing | {"versions": {"1.0.0": about | {"dist": dist}}}).encode()
        )


def wheel(name, files, version="1.0", script=None):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{script or ''}\n",
        f"{info}/RECORD": "",
    }
    return zipped(files)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """A key is a name or a `ZipInfo`."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tar_gz(files):
    """A value is the file's text, or a dict of `TarInfo`'s attributes."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        for name, value in files.items():
            member, content = tarfile.TarInfo(name), b""
            if isinstance(value, dict):
                for attribute, setting in value.items():
                    setattr(member, attribute, setting)
            else:
                content = value.encode()
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
