"""Starts programs. All end with the test's namespace."""

import socket
import subprocess
from pathlib import Path
from typing import Any

from places import LOGS
from waiting import NotYet, eventually

SERVERS: dict[str, subprocess.Popen[bytes]] = {}


def run(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def serve(name: str, address: tuple[str, int] | Path, *command: str | Path, **options: Any) -> None:
    """Starts a server in place of any earlier one of that name, and waits until it listens at `address`."""
    if earlier := SERVERS.get(name):
        # After SIGTERM, an API server would wait a minute for its watches to end.
        earlier.kill()
        earlier.wait()
    log = LOGS / f"{name}.log"
    with log.open("a") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    SERVERS[name] = server

    def listens() -> None:
        assert server.poll() is None, f"{name} has exited:\n{log.read_text()[-3000:]}"
        local = isinstance(address, Path)
        with socket.socket(socket.AF_UNIX if local else socket.AF_INET) as client:
            if client.connect_ex(str(address) if isinstance(address, Path) else address) != 0:
                raise NotYet(f"see {log}")

    eventually(f"{name} listens", listens)
