"""Runs a JavaScript memory system through bridge.mjs, with the packages that its folder pins."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from recallboard_runner.memories.systems.daemon import bare_environment, find_program
from recallboard_runner.memories.systems.json_lines import JsonLinesProcess
from recallboard_store.errors import InputError

_HERE = Path(__file__).parent
# Imports made from this script resolve in the working folder, which is where the packages are.
_LAUNCH = "(await import(process.argv[1])).serve(process.argv[2], (name) => import(name))"


@dataclass(frozen=True)
class NodeSystem:
    name: str
    packages: Path
    settings: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        find_program("node", f"The memory '{self.name}' needs Node.js 20 or later.")
        pinned = json.loads((_HERE / self.name / "package.json").read_text())["dependencies"]
        if any(self.installed(package) != version for package, version in pinned.items()):
            wanted = [f"{package}@{version}" for package, version in pinned.items()]
            install = shlex.join(["npm", "install", "--prefix", str(self.packages), "-E", *wanted])
            raise InputError(
                f"The memory '{self.name}' needs its pinned packages in {self.packages}. "
                f"Run `make {self.name}` in your Recallboard checkout, or: {install}"
            )

    def installed(self, package: str) -> str | None:
        manifest = self.packages / "node_modules" / package / "package.json"
        try:
            return str(json.loads(manifest.read_bytes())["version"])
        except (OSError, ValueError, KeyError):
            return None

    def start(self, home: Path, variables: dict[str, str]) -> JsonLinesProcess:
        scripts = (_HERE / "bridge.mjs", _HERE / self.name / "system.mjs")
        command = ["node", "--input-type=module", "--eval", _LAUNCH, *map(Path.as_uri, scripts)]
        environment = {**bare_environment(home), **self.settings, **variables}
        return JsonLinesProcess(self.name, command, environment, home / "log", self.packages)
