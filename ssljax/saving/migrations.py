"""From the JSON of an older format to that of the current one.

To change the format, append a step, keep files of the new format with
tests/saving/keep.py, and describe it in docs/saving.md. A released step never changes.
"""

from collections.abc import Callable
from typing import Any

Step = Callable[[dict[str, Any]], dict[str, Any]]


def _add_inputs(record: dict[str, Any]) -> dict[str, Any]:
    if "classes" not in record or type(record.get("fields")) is not dict:
        return record
    added = ["input_encoder", "input_form"]
    if record["kind"] == "gaussian_naive_bayes":
        added.append("column_floor")
    if record["kind"] == "auto":
        added += ["offsets", "columns", "hint", "slope"]
    return record | {"fields": record["fields"] | dict.fromkeys(added)}


STEPS: list[Step] = [_add_inputs]
"""`STEPS[0]` rewrites one record of format 1 as one of format 2, and so on."""


def current_version() -> int:
    """The format that `save` writes."""
    return len(STEPS) + 1


def upgrade(node: Any, version: int) -> Any:
    """Rewrite every record of a file of format `version`, the inner ones first."""
    for step in STEPS[version - 1 :]:
        node = _rewrite(node, step)
    return node


def _rewrite(node: Any, step: Step) -> Any:
    if type(node) is list:
        return [_rewrite(item, step) for item in node]
    if type(node) is not dict:
        return node
    node = {key: _rewrite(value, step) for key, value in node.items()}
    record = node.get("record")
    is_record = len(node) == 1 and type(record) is dict and "kind" in record
    return {"record": step(node["record"])} if is_record else node
