"""Templates. Every value in one is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from everlearn.progress import duration

_TEMPLATES = Environment(
    loader=PackageLoader("everlearn.web"), autoescape=True, undefined=StrictUndefined
)
_TEMPLATES.filters["duration"] = duration


def render(template: str, **values: Any) -> str:
    # A file name that is not valid Unicode could not be written out.
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace").decode()
