"""Imports a plug-in as its files are now, and finds those files: its own, and the user's modules.

Imports are read from the text, so one inside a function counts before it has ever run.
"""

import ast
import hashlib
import importlib
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from recallboard_runner.references import FILE_MODULE_PREFIX, IN_PROCESS, Given
from recallboard_store.format.manifest import content_hash

_OUR_PACKAGES = ("recallboard", "recallboard_runner", "recallboard_store", "recallboard_dashboard")
_NEVER_THE_USERS = {*sys.stdlib_module_names, *_OUR_PACKAGES, "__main__"}
_SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".go", ".jar", ".php"}
# What code can use and still be known to call no service: the standard library apart from these
# modules and functions, and a few libraries that only compute.
_WAYS_OUT = re.compile(r"(socket|ssl|http|urllib.request|xmlrpc|subprocess|ctypes|pty|runpy)\b")
_CALLS_OUT = re.compile(
    rb"\b(os\.system|popen|(open|create)_connection|create_subprocess_|(posix_)?spawn[lvp]"
    rb"|import_module|__import__|(system|exec|eval)\()"
)
_ONLY_COMPUTE = {"numpy", "scipy", "sklearn", "pandas", "pydantic", "rapidfuzz", "Stemmer"}
_ONLY_COMPUTE |= {"rank_bm25", "bm25s", "faiss", "networkx", *_OUR_PACKAGES}

# A path from the folder that imports start in, such as `notes/index.py` → where the file is.
Sources = dict[str, Path]

_MODULE_REFERENCE = re.compile(r"([^\W\d]\w*(?:\.\w+)*):([^\W\d][\w.]*)")

_added_folders: set[str] = set()
# The modules that plug-ins have imported → the file of each, and its hash at the time.
_imported: dict[str, tuple[Path, str]] = {}


@dataclass(frozen=True)
class Code:
    """What a plug-in is made of."""

    files: Sources = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    # The source of a plug-in that has no file, and the modules that it uses.
    text: str = ""
    modules: frozenset[str] = frozenset()

    @property
    def may_spend(self) -> bool:
        """Whether it could reach a service, or start a program, out of the ledger's sight."""
        sources = [self.text.encode(), *(path.read_bytes() for path in self.files.values())]
        own = {name.partition("/")[0].removesuffix(".py") for name in self.files}
        harmless = own | _ONLY_COMPUTE | sys.stdlib_module_names
        return any(map(_CALLS_OUT.search, sources)) or any(
            _WAYS_OUT.match(module) or module.partition(".")[0] not in harmless
            for module in self.modules.union(*(_imports(source, "") for source in sources))
        )

    @classmethod
    def of(cls, files: Sources) -> "Code":
        return cls(files, {name: file_hash(path) for name, path in files.items()})

    def __or__(self, other: "Code") -> "Code":
        """Two routes may each have a file of the same name."""
        files = dict(self.files)
        for name, path in other.files.items():
            files[name if files.get(name, path) == path else f"{path.parent.name}/{name}"] = path
        return Code.of(files)


def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def file_sources(path: Path) -> Sources:
    """Of a script, or of a plug-in given as `file.py:Class`."""
    path = path.expanduser().resolve()
    root, package = package_of(path)
    modules = _imports(path.read_bytes(), package) if path.suffix == ".py" else ()
    return follow_imports(modules, {path.name: path}, [str(path.parent), str(root)])


def package_of(path: Path) -> tuple[Path, str]:
    """The folder from which a file would be imported, and its package there."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return root, ".".join(path.parent.relative_to(root).parts)


def is_users_module(module: str) -> bool:
    return any(_module_and_parents(module.partition(".")[0], [str(Path.cwd())], ""))


def module_sources(module: str) -> Sources:
    """Of an importable module. Its own package counts, wherever it is installed."""
    return follow_imports([module], {}, own_package=module.partition(".")[0])


def script_sources(command: Iterable[str]) -> Sources:
    """Of the scripts that a command line names."""
    found: Sources = {}
    for path in map(Path, command):
        with suppress(OSError, ValueError):
            if path.suffix in _SCRIPT_SUFFIXES and path.is_file():
                found |= file_sources(path)
    return found


def follow_imports(
    modules: Iterable[str], found: Sources, folders: Sequence[str] = (), own_package: str = ""
) -> Sources:
    """Adds to `found` the user's files behind these modules, and behind all that they import."""
    waiting, seen = list(modules), set()
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        for name, spec in _module_and_parents(module, folders, own_package):
            if name in _OUR_PACKAGES or not (spec.origin and spec.origin.endswith(".py")):
                continue
            is_package = spec.submodule_search_locations is not None
            relative = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            path = Path(spec.origin)
            if relative not in found and path.is_file():
                found[relative] = path
                package = name if is_package else name.rpartition(".")[0]
                waiting += _imports(path.read_bytes(), package)
    return found


def _module_and_parents(
    module: str, folders: Sequence[str], own_package: str
) -> Iterator[tuple[str, ModuleSpec]]:
    """Nothing is imported. Libraries are left out: their versions stand for them."""
    name, *rest = module.split(".")
    if name != own_package and name in _NEVER_THE_USERS:
        return
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.origin is None:
        with suppress(ImportError, ValueError):
            spec = find_spec(name) or spec
    if spec is None or (name != own_package and _is_library(spec)):
        return
    yield name, spec
    for part in rest:
        # By its last name alone, since looking up a dotted name needs the parent imported.
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        if spec is None:
            return
        name += f".{part}"
        yield name, spec


def _is_library(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return all(place.startswith(_library_folders()) for place in places)


@cache
def _library_folders() -> tuple[str, ...]:
    installed = (each for each in sys.path if each.endswith(("site-packages", "dist-packages")))
    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *installed)


@lru_cache(maxsize=512)
def _imports(source: bytes, package: str) -> Sequence[str]:
    """Every dotted name that might be a module."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ()
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                with suppress(ImportError):
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{parent}.{alias.name}" for alias in node.names]
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                with suppress(ImportError):
                    names.append(resolve_name(name, package))
    return [name for name in names if name]


def is_file_reference(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def is_reference(name: str) -> bool:
    """Whether the name points at Python code. A model's name, such as `qwen:latest`, does not."""
    if is_file_reference(name) or isinstance(name, Given) or name.startswith(IN_PROCESS):
        return True
    parts = _MODULE_REFERENCE.fullmatch(name)
    return bool(parts and (re.match("[A-Z][a-z]", parts[2]) or is_users_module(parts[1])))


def reference_sources(reference: str) -> Sources:
    place = reference.rpartition(":")[0]
    if not is_file_reference(reference):
        _search_first([Path.cwd()])
        return module_sources(place)
    path = Path(place).expanduser().resolve()
    _search_first([path.parent, package_of(path)[0], Path.cwd()])
    return file_sources(path)


def load_reference(reference: str) -> Any:
    place, _, attribute = reference.rpartition(":")
    sources = reference_sources(reference)
    _forget_outdated(sources)
    if is_file_reference(reference):
        module = _import_file(Path(place).expanduser().resolve(), sources)
    else:
        module = importlib.import_module(place)
    return reduce(getattr, attribute.split("."), module)


def _import_file(path: Path, sources: Sources) -> ModuleType:
    code = content_hash(sorted((str(each), file_hash(each)) for each in sources.values()))
    name, tree = FILE_MODULE_PREFIX + code[:12], ast.parse(path.read_bytes(), path)
    if any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree)):
        name = f"{package_of(path)[1]}.{name}".lstrip(".")
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Not through the bytecode cache, which misses an edit made within a second.
            exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_first(folders: list[Path]) -> None:
    """After the installed libraries, but before the folders of other plug-ins."""
    kept = [each for each in sys.path if each not in _added_folders]
    added = [str(folder) for folder in folders if str(folder) not in kept]
    earlier = [each for each in sys.path if each in _added_folders]
    _added_folders.update(added)
    sys.path[:] = [*kept, *dict.fromkeys(added + earlier)]
    importlib.invalidate_caches()


def _forget_outdated(sources: Sources) -> None:
    now = {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): (at, file_hash(at))
        for name, at in sources.items()
    }
    if any(_imported.get(module, state) != state for module, state in now.items()):
        # All of them, because an unchanged module holds on to what it took from a changed one.
        for module, (path, _) in now.items():
            if getattr(sys.modules.get(module), "__file__", None) and is_users_module(module):
                del sys.modules[module]
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
    _imported.update(now)
