"""The files in `tools/`: what each can run, and the environment that it runs in."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OURS = "jaxchoice"


@dataclass(frozen=True)
class Tool:
    """A file with VERSIONS, the packages to install and report, and one function a kind."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem.replace("_", "-")

    @property
    def is_r_script(self) -> bool:
        return self.path.suffix == ".R"

    @property
    def packages(self) -> list[str]:
        line = re.search(r"^VERSIONS .*$", self.path.read_text(), re.MULTILINE)
        return re.findall(r'"([^"]+)"', line[0] if line else "")

    def supports_kind(self, kind: str) -> bool:
        pattern = rf"^(def prepare_{kind}\(|prepare_{kind} <- function)"
        return re.search(pattern, self.path.read_text(), re.MULTILINE) is not None

    def get_worker_command(self, *, install: bool) -> list[str] | None:
        """Return the command that starts this tool's worker, or None if it is not installed.

        Peers pin conflicting versions, so each gets its own environment if `install` is true.
        """
        if self.is_r_script:
            check = ";".join(f"library({name})" for name in ["jsonlite", *self.packages])
            found = shutil.which("Rscript") and _is_successful("Rscript", "-e", check)
            return ["Rscript", str(ROOT / "harness" / "worker.R")] if found else None
        directory = ROOT / ".environments" / self.name
        python = (
            str(directory / "bin" / "python") if install and self.name != OURS else sys.executable
        )
        check = f"from importlib.metadata import version; [*map(version, {self.packages})]"
        if self.name != OURS and not (
            Path(python).exists() and _is_successful(python, "-c", check)
        ):
            if not install:
                return None
            print(f"Installing {self.name} into {directory}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", directory], check=True)
            _is_successful.cache_clear()
            if not _is_successful(
                python, "-m", "pip", "install", "pandas", "pyarrow", *self.packages
            ):
                return None
        return [python, str(ROOT / "harness" / "worker.py")]

    def run_job(self, command: list[str], job: dict[str, Any], timeout: float) -> dict[str, Any]:
        """The worker's result, or why there is none under `failed`."""
        job = job | {"tool": str(self.path), "started": time.time()}
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT.parent)]))
        environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": job["cache"]}
        for name in ("JAX_COMPILATION_CACHE_DIR", "JAXCHOICE_CACHE_DIR"):
            environment.pop(name, None)
        try:
            done = subprocess.run(
                [*command, json.dumps(job)],
                capture_output=True,
                text=True,
                timeout=timeout,
                cwd=ROOT / ".data",
                env=environment,
            )
        except subprocess.TimeoutExpired:
            return {"failed": f"two calls took over {timeout:.0f} s"}
        if done.returncode:
            return {"failed": (done.stderr.strip().splitlines() or ["killed"])[-1][:200]}
        return json.loads(done.stdout.strip().splitlines()[-1])


@cache
def _is_successful(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def list_tools() -> list[Tool]:
    """Ours first."""
    paths = [path for path in (ROOT / "tools").iterdir() if path.suffix in (".py", ".R")]
    return sorted(map(Tool, paths), key=lambda tool: (tool.name != OURS, tool.name))
