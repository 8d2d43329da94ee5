"""Self-contained pages."""

from pathlib import Path
from typing import Any

import jinja2


def render(template: str, **values: Any) -> str:
    """Fill a template in. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("corejax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["score"] = lambda value: "–" if value is None else f"{value:.2f}"
    environment.filters["thousands"] = "{:,}".format
    environment.filters["file_name"] = lambda path: Path(path).name  # a page gets passed on; its folders stay home
    environment.globals["zip"] = zip
    return environment.get_template(template).render(**values)
