"""Import the files and modules that are named on a command line."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from derivs.errors import InputError


def expand(target: str) -> list[str]:
    """The target or, for a directory, the Python files in it that mention both derivs and a claim."""
    if not Path(target).is_dir():
        return [target]
    files = (path.relative_to(target) for path in sorted(Path(target).rglob("*.py")))
    own = (Path(target, path) for path in files if not any(map(_is_foreign, path.parts[:-1])))
    found = [str(path) for path in own if all(word in path.read_bytes() for word in (b"derivs", b"claim"))]
    return found or [target]


def _is_foreign(directory: str) -> bool:
    return directory.startswith(".") or directory in ("site-packages", "build")


def load(target: str) -> ModuleType:
    """The module for a path to a Python file, or for a dotted name. Importing it runs its code."""
    path = Path(target)
    if path.is_dir():
        raise InputError(
            f"no file in {target} declares a derivative. Add one with derivs.claim(f, df, example)"
        )
    is_name = all(map(str.isidentifier, target.split("."))) and path.suffix != ".py" and not path.is_file()
    if not is_name and (path.suffix != ".py" or not path.is_file()):
        problem = "is not a Python file" if path.exists() else "does not exist"
        raise InputError(f"{target} {problem}. Give a .py file, or a module's name such as package.module")
    try:
        if not is_name:
            return _from_file(path.resolve())
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(target)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit and pytest's skips too
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise InputError(f"importing {target} raised {type(error).__name__}{where}: {error}") from error


def _from_file(path: Path) -> ModuleType:
    """Import it as Python would from the directory above its packages, so that its own imports work."""
    root, parts = path.parent, [path.stem] * (path.stem != "__init__")
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if len(parts) > 1:
        return importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
