"""Sets a project up as a contributor would, under a home directory of its own."""

import os
import shutil
import sys
import time
from pathlib import Path
from string import Template

import sources
from commands import attempt, require, shell
from tables import Failure, Project, Tool

CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)
# These say how to reach the registries, which only installing needs.
REGISTRY_PREFIXES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "NPM_CONFIG_REGISTRY",
    "COREPACK_",
)
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
GIT_CONFIG = """\
[user]
name = Contributor
email = contributor@example.org
[init]
defaultBranch = main
"""


def environment(project: Project, home: Path) -> dict[str, str]:
    """Returns all that the contributor's shell holds."""
    rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))

    def expand(text: str) -> str:
        return Template(text).safe_substitute(HOME=home, RUSTUP_HOME=rustup)

    env = {name: os.environ[name] for name in CERTIFICATES if name in os.environ}
    path = []
    parts: list[Project | Tool] = [project, *project.tools]
    for part in parts:
        path += [expand(entry) for entry in part.path]
        env |= {name: expand(value) for name, value in part.variables.items()}
    path.append(str(home / ".local/bin"))
    for tool in project.tools:
        found = [os.path.dirname(shutil.which(name) or "") for name in tool.programs]
        path += [entry for entry in found if entry and entry not in SYSTEM_PATH]
    env["PATH"] = os.pathsep.join(dict.fromkeys([*path, *SYSTEM_PATH]))
    return env | {"HOME": str(home), "LANG": "C.UTF-8", "TERM": "dumb"}


class Checkout:
    def __init__(self, project: Project, work: Path) -> None:
        self.project = project
        self.work = work
        self.root = work / project.name
        self.home = self.root / "home"
        self.repository = self.home / "code" / project.name
        self.directory = self.repository / project.directory
        self.env = environment(project, self.home)

    def make_ready(self) -> None:
        stamp = self.root / "fingerprint"
        if stamp.exists() and stamp.read_text() == self.project.fingerprint():
            try:
                self.confirm_intact()
                return
            except Failure as failure:
                print(f"{self.project.name} has changed: {failure}", file=sys.stderr)
        print(f"Setting up {self.project.name}", file=sys.stderr)
        self.delete(stamp)
        self.root.mkdir(parents=True)
        stamp.touch()
        self.install()
        self.confirm_intact()
        self.confirm_edits()
        stamp.write_text(self.project.fingerprint())

    def delete(self, stamp: Path) -> None:
        if not self.root.exists():
            return
        if not stamp.exists():
            raise Failure(f"{self.root} is in the way, and this script did not make it")
        # Go makes the directories of its module cache read-only.
        require(["chmod", "-R", "u+rwX", str(self.root)], self.work)
        shutil.rmtree(self.root)

    def git(self, *arguments: str) -> str:
        return require(["git", *arguments], self.repository, self.env)

    def install(self) -> None:
        project = self.project
        self.repository.mkdir(parents=True)
        (self.home / ".local/bin").mkdir(parents=True)
        (self.home / ".gitconfig").write_text(GIT_CONFIG)
        env = self.env | {
            name: value
            for name, value in os.environ.items()
            if name.upper().startswith(REGISTRY_PREFIXES)
        }
        for tool in project.tools:
            require(shell(tool.install), self.home, env, "installing a tool")

        for source in project.fetch:
            sources.fetch(source, self.repository, self.work)
        if project.ignore:
            with (self.repository / ".gitignore").open("a") as file:
                file.writelines(f"{pattern}\n" for pattern in project.ignore)
        require(shell(project.prepare), self.repository, env, "`prepare`")

        version = project.fetch[0].version
        tag = ["tag", "--force", "--annotate", f"--message={version}", version]
        self.git("init")
        # Some projects track files that their own patterns ignore.
        self.git("add", "--all", "--force")
        self.git("commit", f"--message=Release {version}")
        self.git(*tag)
        require(shell(project.setup), self.repository, env, "`setup`")
        if self.git("diff", "--cached", "--name-only"):
            self.git("commit", "--amend", "--no-edit")
            self.git(*tag)

    def confirm_passes(self, what: str) -> None:
        require(shell(self.project.check), self.directory, self.env, what)

    def confirm_intact(self) -> None:
        self.confirm_passes("the check, run in place,")
        if changes := self.git("status", "--short"):
            raise Failure(f"the checkout is not clean:\n{changes.rstrip()}")

    def edit(self, script: str) -> None:
        # Python's bytecode cache misses an edit that keeps the size and the second.
        time.sleep(1)
        require(shell(script), self.directory, self.env)
        if not self.git("diff", "--name-only"):
            raise Failure(f"this edit changes nothing: {script}")

    def restore(self) -> None:
        time.sleep(1)
        self.git("restore", ".")

    def confirm_edits(self) -> None:
        """Shows that the expected verdicts are what the contributor would see."""
        self.edit(self.project.breaking)
        if attempt(shell(self.project.check), self.directory, self.env).returncode == 0:
            raise Failure("the check passes in place after the breaking edit")
        self.restore()
        self.edit(self.project.harmless)
        self.confirm_passes("the check, run in place after the harmless edit,")
        self.restore()
        self.confirm_intact()
