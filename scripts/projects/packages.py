"""Installs the Debian packages that the projects need."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from commands import attempt
from tables import Failure, Project


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return attempt(query, Path("/")).stdout.startswith("installed")


def has_lists() -> bool:
    return bool(attempt(["apt-get", "indextargets"], Path("/")).stdout)


def install(projects: Sequence[Project], sandboxes: Sequence[str]) -> None:
    programs = {"git": "git"}
    wanted: set[str] = set()
    if "bubblewrap" in sandboxes:
        programs["bwrap"] = "bubblewrap"
    for project in projects:
        wanted.update(project.packages)
        if any(source.registry == "debian" for source in project.fetch):
            wanted.add("dpkg-dev")
        for tool in project.tools:
            wanted.update(tool.packages)
            programs.update(tool.programs)

    missing = {package for package in wanted if not is_installed(package)}
    for program, package in programs.items():
        if shutil.which(program):
            continue
        if not package:
            raise Failure(f"{program} is not on PATH; install it first")
        missing.add(package)
    # Debian's sources are found through apt's lists, which a fresh image lacks.
    if "dpkg-dev" in wanted and not has_lists():
        missing.add("dpkg-dev")
    if not missing:
        return

    print("Installing", *sorted(missing), file=sys.stderr)
    apt = [] if os.geteuid() == 0 else ["sudo"]
    apt += ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt += ["-o", "DPkg::Lock::Timeout=300"]
    # These keep the terminal, since sudo may ask for a password.
    try:
        for step in (["update"], ["install", "--no-install-recommends", *missing]):
            subprocess.run([*apt, *step], stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot install the packages: {error}") from error
