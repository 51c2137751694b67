"""A real PostgreSQL server, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .helpers import eventually, free_port, process, program


@contextmanager
def postgres():
    """Yield the server's URL."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    initdb, server = program("initdb", *folders), program("postgres", *folders)
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, **user)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": data, **user}
        subprocess.run(
            [initdb, "-NA", "trust", "-U", "test", "-E", "UTF8", data], check=True, **quiet
        )
        port = free_port()
        settings = ["-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-c", "wal_level=logical"]
        with process(server, "-D", data, *settings, **quiet):
            address = f"postgresql://127.0.0.1:{port}/postgres?user=test"
            ready = [program("pg_isready", *folders), "-qd", address]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield address
