"""Fetches a release from its registry, and takes out what publishing it added."""

import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

from commands import require
from tables import Failure, Source


def unpack(archive: Path, scratch: Path) -> Path:
    tree = scratch / "tree"
    tree.mkdir()
    flags = ["--strip-components=1", "--no-same-owner", "--touch"]
    require(["tar", "-xf", str(archive), *flags], tree)
    return tree


def remove(tree: Path, *patterns: str) -> None:
    for path in [path for pattern in patterns for path in tree.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def from_pypi(source: Source, scratch: Path) -> Path:
    download = ["download", "--no-deps", "--no-binary", source.package]
    release = f"{source.package}=={source.version}"
    require(["python3", "-m", "pip", *download, release], scratch)
    tree = unpack(next(scratch.glob("*.tar.gz")), scratch)
    remove(tree, "PKG-INFO", "*.egg-info", "src/*.egg-info")
    return tree


def from_npm(source: Source, scratch: Path) -> Path:
    require(["npm", "pack", f"{source.package}@{source.version}"], scratch)
    return unpack(next(scratch.glob("*.tgz")), scratch)


def from_crates(source: Source, scratch: Path) -> Path:
    # To describe a crate, Cargo downloads it into its cache.
    require(["cargo", "info", f"{source.package}@{source.version}"], scratch)
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    pattern = f"registry/cache/*/{source.package}-{source.version}.crate"
    archive = next(home.glob(pattern), None)
    if archive is None:
        raise Failure(f"cargo left no {pattern} in {home}")
    tree = unpack(archive, scratch)
    (tree / "Cargo.toml.orig").replace(tree / "Cargo.toml")
    remove(tree, "Cargo.lock", ".cargo_vcs_info.json")
    return tree


@functools.cache
def apt_options(state: Path) -> list[str]:
    """Returns options with which apt knows source packages, in a state of its own."""
    parts = state / "sources"
    shutil.rmtree(parts, ignore_errors=True)
    for directory in (parts, state / "lists/partial", state / "cache"):
        directory.mkdir(parents=True, exist_ok=True)

    # Vendors' archives often publish no sources, so only Debian's own are kept.
    fields = "$(ORIGIN) $(REPO_URI) $(RELEASE)"
    query = ["apt-get", "indextargets", "--format", fields, "Created-By: Packages"]
    lines = sorted(set(require(query, state).splitlines()))
    found = [match[1] for line in lines if (match := re.match("Debian (.*)", line))]
    if not found:
        raise Failure("apt knows no Debian archive; run `apt-get update` on Debian")
    keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    entries = "".join(f"deb-src {keyring} {archive} main\n" for archive in found)
    (parts / "debian.list").write_text(entries)

    options = ["-qq", "-oDir::Etc::SourceList=/dev/null"]
    options += [f"-oDir::Etc::SourceParts={parts}", f"-oDir::Cache={state / 'cache'}"]
    options += [f"-oDir::State::Lists={state / 'lists'}"]
    require(["apt-get", *options, "update"], state)
    return options


def from_debian(source: Source, scratch: Path) -> Path:
    options = [*apt_options(scratch.parent / ".apt"), "--only-source"]
    # The version is upstream's, because Debian drops a revision once it is replaced.
    records = require(["apt-cache", *options, "showsrc", source.package], scratch)
    pattern = rf"^Version: ((?:\d+:)?{re.escape(source.version)}[-+]\S+)$"
    revision = re.search(pattern, records, re.MULTILINE)
    if not revision:
        raise Failure(f"this Debian has no {source.package} {source.version}")
    require(["apt-get", *options, "source", f"{source.package}={revision[1]}"], scratch)
    tree = next(path for path in scratch.iterdir() if path.is_dir())
    remove(tree, "debian", ".pc")
    return tree


REGISTRIES = {
    "pypi": from_pypi,
    "npm": from_npm,
    "crates": from_crates,
    "debian": from_debian,
}


def fetch(source: Source, repository: Path, work: Path) -> None:
    if source.registry not in REGISTRIES:
        raise Failure(f"{source.registry} is not one of {', '.join(REGISTRIES)}")
    with tempfile.TemporaryDirectory(prefix=".fetch-", dir=work) as scratch:
        tree = REGISTRIES[source.registry](source, Path(scratch))
        target = repository / source.into
        shutil.copytree(tree, target.resolve(), symlinks=True, dirs_exist_ok=True)
