"""What other programs write beside a row's own cells: their books, and verdicts."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

from ssljax.cli import cells, headers, likeness
from ssljax.cli.cells import Row

_PRODIGY = (
    "_input_hash _task_hash _view_id _session_id _annotator_id _timestamp _is_binary "
    "answer accept config flagged meta options priority score spans tokens"
)
_LABEL_STUDIO_TABLE = (
    "id annotation_id annotator created_at updated_at lead_time agreement"
)
_LABEL_STUDIO_TASK = (
    "id inner_id annotations completions drafts predictions meta project file_upload "
    "created_at updated_at updated_by is_labeled allow_skip overlap agreement "
    "total_annotations cancelled_annotations total_predictions comment_count "
    "unresolved_comment_count comment_authors last_comment_updated_at"
)
# The columns by which a program is known, and all that it adds. They tell how a row
# was labeled, not what it is, and later rows lack them.
_BOOKS = [
    ({"_input_hash"}, _PRODIGY),
    ({"annotation_id", "annotator"}, _LABEL_STUDIO_TABLE),
    ({"annotations", "total_annotations"}, _LABEL_STUDIO_TASK),
    ({"annotations", "predictions"}, _LABEL_STUDIO_TASK),
    ({"completions", "predictions"}, _LABEL_STUDIO_TASK),
]
_LISTS = "annotations", "completions"  # Or else they are the user's own columns.
_INDEX = re.compile(r"__index_level_\d+__")
_NESTED_AS_TEXT = re.compile(r'\[?\{"[^"]*": .*|\[\]|\{\}')
_ENVELOPES = "data", "fields"


def bookkeeping(
    names: Sequence[str], head: Sequence[Row], indexes: Sequence[str]
) -> list[str]:
    """The columns that say nothing of a row. `indexes` are those the file declares."""
    columns = likeness.columns_of([*filter(cells.is_data, head)], len(names))
    shown = {
        name
        for name, column in zip(names, columns, strict=True)
        if name not in _LISTS or all(text[0] == "[" for text in column.texts)
    }
    books = {n for signs, all_ in _BOOKS if signs <= shown for n in all_.split()}
    books |= {*_PRODIGY.split()} if _is_prodigy(names, head) else set()
    found, is_leading = [], True
    for at, (name, column) in enumerate(zip(names, columns, strict=True)):
        is_leading = is_leading and headers.is_unnamed(name)
        if name in indexes or _INDEX.fullmatch(name):
            is_kept = column.words >= likeness.WORDS_IN_PROSE - 1
        elif is_leading:
            is_kept = not all(map(str.isdecimal, column.texts))
        else:  # As text, nested values may be evidence, unless they are an export's.
            is_opened = any(other.startswith(f"{name}.") for other in names)
            is_text = all(not isinstance(row[at], dict | list) for row in head)
            is_nested = all(map(_NESTED_AS_TEXT.fullmatch, column.texts))
            is_kept = not is_nested or (is_text and not (books or is_opened))
        if name in books or (column.texts and not is_kept):
            found.append(name)
    return found


def verdicts(
    names: Sequence[str], head: Sequence[Row], label: str
) -> tuple[int, tuple[str, ...]] | None:
    """The column in which Prodigy takes a label back, and the answers that do so."""
    if label not in ("accept", "answer", "label") or not _is_prodigy(names, head):
        return None
    answers = ("ignore",) if label == "answer" else ("reject", "ignore")
    return names.index("answer"), answers


def _is_prodigy(names: Sequence[str], head: Sequence[Row]) -> bool:
    if "answer" not in names or not {"accept", "label", "_task_hash"} & {*names}:
        return False
    at = names.index("answer")
    answers = {cells.as_text(row[at]) for row in head} - {""}
    return bool(answers) and answers <= {"accept", "reject", "ignore"}


def unpacked(record: dict[str, object], wanted: Sequence[str]) -> dict[str, object]:
    """A JSON object as a row: with its envelope opened, and any wanted `a.b` added."""
    row: dict[str, object] = {}
    for key, value in record.items():
        if key in _ENVELOPES and isinstance(value, dict):
            row |= {f"{key}.{k}" if k in record else k: v for k, v in value.items()}
        else:
            row[key] = value
    if isinstance(record.get("data"), dict):
        row |= {k: v for k, v in _annotated(record) if record.get(k) is None}
    for name in wanted:
        if "." in name and name not in row:
            found: object = record
            for key in name.split("."):
                found = found.get(key) if isinstance(found, dict) else None
            if found is not None:
                row[name] = found
    return row


def _annotated(task: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Each control of Label Studio, with what most of a task's annotators chose."""
    given = _objects(task.get("annotations") or task.get("completions"))
    given = [each for each in given if not each.get("was_cancelled")]
    given = [each for each in given if each.get("ground_truth")] or given
    votes = collections.defaultdict[str, list[object]](list)
    for annotation in given:
        for result in _objects(annotation.get("result")):
            value, name = result.get("value"), result.get("from_name")
            # A part of the text has a start, and is no label of the whole.
            if isinstance(value, dict) and len(value) == 1 and isinstance(name, str):
                (choice,) = value.values()
                is_single = isinstance(choice, list) and len(choice) == 1
                votes[name].append(choice[0] if is_single else choice)
    for name, choices in votes.items():
        best = max(choices, key=choices.count)
        yield name, best if 2 * choices.count(best) > len(choices) else None


def _objects(value: object) -> list[dict[str, object]]:
    return [v for v in value if isinstance(v, dict)] if isinstance(value, list) else []
