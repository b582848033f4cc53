"""Has Offshoot judge a project's two edits, and compares its verdicts."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkout import Checkout
from commands import attempt, require, tail
from tables import Failure


@dataclass(frozen=True)
class Outcome:
    summary: str
    problems: list[str]


def fault(reply: dict[str, Any], expected: str, sandbox: str) -> str | None:
    checks = reply.get("observed", {}).get("checks", [])
    if reply.get("verdict") != expected:
        return f"expected {expected}"
    if not reply.get("changed"):
        return "the edit changed nothing"
    if reply.get("context", {}).get("sandbox") != sandbox:
        return f"the child did not run under {sandbox}"
    if expected == "refuted" and (
        not checks or checks[0].get("failed_on_snapshot") is not False
    ):
        return "the check was not seen to pass without the edit"
    return None


def judge(
    offshoot: Path, checkout: Checkout, sandbox: str, edit: str, expected: str
) -> Outcome:
    command = [str(offshoot), "run", "-a", "--backend", "shell", "--json"]
    command += ["--check", checkout.project.check, edit]
    started = time.monotonic()
    done = attempt(command, checkout.directory, checkout.env)
    seconds = time.monotonic() - started
    try:
        reply = json.loads(done.stdout)
    except json.JSONDecodeError:
        reply = {}
    verdict = reply.get("verdict") or reply.get("status") or "error"
    summary = f"{verdict:<12} {seconds:5.1f}s"

    if "id" not in reply:
        output = tail(done.stdout + done.stderr)
        return Outcome(summary, [f"offshoot exited with {done.returncode}\n{output}"])
    if wrong := fault(reply, expected, sandbox):
        # The child is kept, so that `offshoot show` can say more.
        lines = [f"{wrong} (child {reply['id']})", reply.get("cause")]
        checks = reply.get("observed", {}).get("checks", [])
        lines += [tail(check["output"]) for check in checks]
        return Outcome(summary, ["\n".join(filter(None, lines))])
    require([str(offshoot), "gc", reply["id"]], checkout.directory, checkout.env)
    return Outcome(summary, [])


def try_edits(offshoot: Path, checkout: Checkout, sandbox: str) -> Outcome:
    settings = checkout.home / ".config/offshoot/config.toml"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(f'sandbox = "{sandbox}"\n')

    project = checkout.project
    harmless = judge(offshoot, checkout, sandbox, project.harmless, "verified")
    breaking = judge(offshoot, checkout, sandbox, project.breaking, "refuted")
    problems = [f"harmless edit: {problem}" for problem in harmless.problems]
    problems += [f"breaking edit: {problem}" for problem in breaking.problems]
    # A check that wrote through to the contributor's build would show here.
    try:
        checkout.confirm_intact()
    except Failure as failure:
        problems.append(f"afterwards: {failure}")
    summary = f"harmless: {harmless.summary}  breaking: {breaking.summary}"
    return Outcome(summary, problems)
