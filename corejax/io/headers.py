"""What a table's column headings mean."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

ColumnChoices = Mapping[str, str] | None  # which heading a column has, as in {"top": "Top Depth [m]"}

METRES_PER = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
_UNIT_WORDS = {
    "m": "m|mbsf|mcd|mblf|mbs|metres?|meters?",
    "cm": "cm|centimet(?:re|er)s?",
    "mm": "mm|millimet(?:re|er)s?",
    "ft": "ft(?:kb|md|rt|df|bgs|bgl)?|feet|foot|fbsf",
    "in": "in|inch|inches",
}
# As IODP heads a rock's main name.
_PRINCIPAL = r"(?:maj(?:or)?)?(?:lith(?:ology)?1?)?principal(?:lithology)?1?(?:name)?"
_SCALE = r"(?:md|kb|rt|c?csf[ab]?|mbsf|mcd)?"


@dataclass(frozen=True)
class Column:
    """A column that a reader looks for."""

    pattern: str  # matches a heading in lower case, without its unit, spaces and punctuation
    unit: str = ""  # for lengths: the unit returned, and assumed where the heading has none
    number: bool = False


COLUMNS = {
    "hole": Column(r"(?:hole|well|wellbore|borehole|drillhole|bh|dh)(?:id|name|no|number|code)?|uwi"),
    "site": Column(r"site"),
    "core": Column(r"core(?:no|number)?"),
    "section": Column(r"(?:section|sect|sec)(?:id|name|no|number)?"),
    "image": Column(r"(?:image|file|photo)(?:id|name|path|file)?|path"),
    "label": Column(
        rf"{_PRINCIPAL}|label|class|dx|(?:principal|litho|micro)?(?:lithology|facies)(?:name|code)?"
        r"|litho?(?:code)?|rocktype"
    ),
    "group": Column(r"group|(?:slide|sample|lesion|patient)(?:id)?"),
    "split": Column(r"split"),
    "top": Column(rf"(?:depth|md)?(?:top|from|start)(?:depth)?{_SCALE}", "m"),
    "bottom": Column(rf"(?:depth|md)?(?:bottom|bot|btm|base|to|end)(?:depth)?{_SCALE}", "m"),
    "depth": Column(rf"(?:sample|plug|core)?depth{_SCALE}|dept|md", "m"),
    "x": Column(r"x", "mm"),
    "east": Column(r"x|east|easting", "m"),
    "north": Column(r"y|north|northing", "m"),
    "latitude": Column(r"lat(?:itude)?(?:dd|deg|degrees)?", number=True),
    "longitude": Column(r"(?:lon|lng|long|longitude)(?:dd|deg|degrees)?", number=True),
    "down": Column(r"z|depth", "m"),
    "unit": Column(r"(?:depth)?(?:units?|uom)"),
    "geometry": Column(r"geometry"),
    "diameter": Column(r"(?:core)?diameter", "mm"),
    "up": Column(r"up"),
    **{f"crop_{edge}": Column(rf"crop{edge}(?:px)?", number=True) for edge in ("left", "top", "right", "bottom")},
    "crop_tilt": Column(r"croptilt(?:deg)?", number=True),
    "row_length": Column(r"rowlength", "m"),
    "unfilled": Column(r"unfilled", "m"),
    "not_rock": Column(r"notrockpx"),
    "markers": Column(r"depthmarkers"),
    "doubt": Column(r"doubt"),
    "draft": Column(r"draft"),
}


def unit_named(text: str) -> str | None:
    """The unit of length that a word such as `feet`, `(m)` or `'` names, if any."""
    word = re.sub("['′’]", "ft", text.lower().strip("()[] ."))
    return next((unit for unit, spellings in _UNIT_WORDS.items() if re.fullmatch(spellings, word)), None)


@functools.lru_cache(maxsize=4096)  # each cell of the first rows is tried as every column
def parse_heading(heading: str) -> tuple[str, str | None]:
    """A heading's bare name and its unit of length: `Top depth CSF-A (m)` -> ("topdepthcsfa", "m").

    The unit is None where none is given. Any other remark in brackets stays part of the name.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:200]).lower()
    spaced = re.sub(r"^([^'′’]*)['′’][)\]]?$", r"\1 ft", spaced)
    spaced = re.sub(r"(top|from|start|bottom|base|to|end|depth|md)(ft|feet)$", r"\1 \2", spaced)
    words = re.findall(r"[^\W_]+", spaced)
    for i in reversed(range(len(words) if len(words) > 1 else 0)):
        if unit := unit_named(words[i]):
            return "".join(word for word in words[:i] + words[i + 1 :] if word != "in"), unit
    return "".join(words), None


def _matching(name: str, headings: list[str]) -> list[int]:
    return [i for i, heading in enumerate(headings) if re.fullmatch(COLUMNS[name].pattern, parse_heading(heading)[0])]


def offsets(headings: list[str]) -> list[int]:
    """The places of tops and bottoms that count centimetres within a section, and so are no depths.

    They are known by what stands beside them: true depths, or the names of sections in a table that lists no images.
    """
    ends = {i: parse_heading(headings[i]) for i in _matching("top", headings) + _matching("bottom", headings)}
    in_cm = [i for i, (name, unit) in ends.items() if unit == "cm" and "depth" not in name]
    has_depths = any("depth" in name or unit in ("m", "ft") for name, unit in ends.values())
    names_sections = _matching("section", headings) or {"label id", "sample"} & {name.lower() for name in headings}
    is_ours = _matching("image", headings) or "top_cm" in headings
    return in_cm if has_depths or (names_sections and not is_ours) else []


def candidates(name: str, headings: list[str]) -> list[int]:
    """Which headings could be the column `name`. Our own spelling wins, and then a principal lithology."""
    found, unit = _matching(name, headings), COLUMNS[name].unit
    found = [i for i in found if i not in offsets(headings)] if name in ("top", "bottom") else found
    exact = [i for i in found if headings[i] == (f"{name}_{unit}" if unit else name)]
    return exact or [i for i in found if re.fullmatch(_PRINCIPAL, parse_heading(headings[i])[0])] or found
