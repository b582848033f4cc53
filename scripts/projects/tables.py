"""Reads the tables of projects and tools."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


class Failure(Exception):
    """Something went wrong, and the message says what."""


@dataclass(frozen=True)
class Source:
    registry: str
    package: str
    version: str
    into: str = "."


@dataclass(frozen=True)
class Tool:
    programs: Mapping[str, str] = field(default_factory=dict)
    packages: Sequence[str] = ()
    install: str = ""
    path: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    name: str
    fetch: Sequence[Source]
    tools: Sequence[Tool]
    check: str
    harmless: str
    breaking: str
    packages: Sequence[str] = ()
    ignore: Sequence[str] = ()
    prepare: str = ""
    setup: str = ""
    directory: str = "."
    path: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    quick: bool = False

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(replace(self, quick=False)).encode()).hexdigest()


def read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise Failure(f"cannot read {path}: {error}") from error


def load(path: Path) -> list[Project]:
    tools = {name: Tool(**table) for name, table in read(HERE / "tools.toml").items()}
    projects = []
    for name, table in read(path).items():
        # The name becomes a directory that is deleted when the table changes.
        if not name.replace("-", "").replace("_", "").isalnum():
            raise Failure(f"{path}: {name!r} may hold only letters, digits, - and _")
        try:
            resolved = {
                "fetch": [Source(*line.split()) for line in table["fetch"]],
                "tools": [tools[tool] for tool in table.get("tools", [])],
            }
            projects.append(Project(name=name, **(table | resolved)))
        except KeyError as error:
            raise Failure(f"{path}: [{name}] lacks the key or tool {error}") from error
        except TypeError as error:
            raise Failure(f"{path}: [{name}]: {error}") from error
    return projects
