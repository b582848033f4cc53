"""Runs commands under a time limit."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tables import Failure

LIMIT_SECONDS = 900


def tail(text: str) -> str:
    return "\n".join(line[:300] for line in text.rstrip().splitlines()[-20:])


def shell(script: str) -> list[str]:
    return ["sh", "-ec", script]


def attempt(
    command: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Returns what the command did, whether or not it succeeded."""
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise Failure(f"cannot start {command[0]}: {error}") from error
    with process:
        try:
            stdout, stderr = process.communicate(timeout=LIMIT_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            # A build starts many processes, and only its group names them all.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, KeyboardInterrupt):
                raise
            raise Failure(str(error)) from error
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def require(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None = None,
    what: str = "",
) -> str:
    """Returns the standard output of a command that must succeed."""
    done = attempt(command, cwd, env)
    if done.returncode != 0:
        heading = f"{what or shlex.join(command)} exited with {done.returncode}"
        parts = [heading, tail(done.stdout), tail(done.stderr)]
        raise Failure("\n".join(filter(None, parts)))
    return done.stdout
