"""The viewer's code for a page that stands alone. The served page loads the same files as modules."""

import re
from pathlib import Path

_STATIC = Path(__file__).parents[1] / "static"
_IMPORT = re.compile(r'^import .* from "(.+)";\n', re.MULTILINE)


def _modules(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    """The source of a module and of all that it imports, each after its imports."""
    source = path.read_text(encoding="utf-8")
    for name in _IMPORT.findall(source):
        if (imported := (path.parent / name).resolve()) not in found:
            _modules(imported, found)
    found[path] = source
    return found


def report_script() -> str:
    """One module. Its parts then share a scope, so no two may have a top-level name in common."""
    joined = "\n".join(_modules((_STATIC / "report" / "main.js").resolve(), {}).values())
    return re.sub(r"^export ", "", _IMPORT.sub("", joined), flags=re.MULTILINE)


def viewer_style() -> str:
    """The viewer's CSS."""
    return (_STATIC / "viewer" / "viewer.css").read_text(encoding="utf-8")
