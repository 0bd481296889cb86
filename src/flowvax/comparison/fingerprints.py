"""Identifies a model by its parameters and its code, so that a changed model is fitted again."""

import hashlib
import io
import marshal
import pickle
import platform
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from modulefinder import ModuleFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

_LIBRARIES = ("flowvax", "numpy", "polars", "numba", "scikit-learn", "scipy", "pymoo")
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}
_MARSHAL_VERSION = 2  # the output of later versions depends on reference counts


class Fingerprint(NamedTuple):
    """The `digest` of an object, and the top-level `packages` that define its classes."""

    digest: str
    packages: set[str]


class _FingerprintPickler(pickle.Pickler):
    """Replaces each class and function with a digest of its code. The output is never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # without the memo, equal strings give equal bytes
        self.packages: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        package = value.__module__.partition(".")[0]
        if package in sys.stdlib_module_names:
            return NotImplemented
        self.packages.add(package)
        module: Any = sys.modules.get(value.__module__)
        if "<" in value.__qualname__ or not getattr(module, "__file__", None):
            # A closure, a lambda or a notebook's class is pickled with its code and its globals.
            return bytes, (cloudpickle.dumps(value),)
        code: list[object]
        if package == "flowvax":
            code = [_hash_own_source()]
        elif _is_installed(module):
            code = [_get_package_versions([package]), _hash_files([Path(module.__file__)])]
        else:
            paths, libraries = _find_imports(module)
            self.packages |= libraries
            # In a notebook, the code in memory can be older than its file.
            functions = [
                each for each in (value, *vars(value).values()) if type(each) is FunctionType
            ]
            bytecodes = [marshal.dumps(each.__code__, _MARSHAL_VERSION) for each in functions]
            code = [_hash_files(paths), _get_package_versions(libraries), bytecodes]
        return tuple, ([value.__module__, value.__qualname__, *code],)


def compute_fingerprint(value: Any) -> Fingerprint:
    """Digest `value` with its code. This raises whatever pickling `value` raises."""
    file = io.BytesIO()
    pickler = _FingerprintPickler(file)
    pickler.dump(value)
    return Fingerprint(hashlib.sha256(file.getvalue()).hexdigest(), pickler.packages)


def list_local_modules(packages: Iterable[str]) -> list[ModuleType]:
    """Return those of `packages` that are the user's own files, which a worker cannot import."""
    modules = (sys.modules.get(name) for name in packages if name not in ("flowvax", "__main__"))
    return [module for module in modules if module and not _is_installed(module)]


def get_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, of flowvax and its libraries, and of `packages`."""
    versions = {"python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    return versions | _get_package_versions(set(packages) - {"sklearn", *_LIBRARIES})


def _get_package_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of `packages` that is imported and states one."""
    versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in packages}
    return {name: str(versions[name]) for name in sorted(versions) if versions[name]}


def _is_installed(module: ModuleType) -> bool:
    return not _LIBRARY_DIRECTORIES.isdisjoint(Path(module.__file__ or "").parts)


def _find_imports(module: Any) -> tuple[set[Path], set[str]]:
    """Return the local source files that `module` depends on, and the libraries they import."""
    path = Path(module.__file__)
    depth = module.__name__.count(".") + (path.stem == "__init__")
    finder: Any = ModuleFinder([str(path.parents[depth])], excludes=["flowvax"])
    if module.__name__ == "__main__":
        finder.run_script(str(path))
    else:
        finder.import_hook(module.__name__)
    paths = {path, *(Path(each.__file__) for each in finder.modules.values() if each.__file__)}
    return paths, {name.partition(".")[0] for name in finder.badmodules} - sys.stdlib_module_names


def _hash_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


@cache
def _hash_own_source() -> str:
    """An edited clone of flowvax keeps its version, so the version does not identify its code."""
    return _hash_files(Path(__file__).parents[1].rglob("*.py"))
