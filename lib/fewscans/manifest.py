"""Read a cohort's manifest: a CSV or TSV with one row per file, and paths relative to the manifest."""

import csv
import io
import re
from pathlib import Path
from typing import Annotated, Any

import charset_normalizer
import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from fewscans.errors import InputError, raise_problems

MAX_MANIFEST_MB = 100
MISSING = {"", "n/a", "na", "nan", "#n/a", "null"}

Number = Annotated[float, BeforeValidator(lambda cell: cell.replace(",", ".") if isinstance(cell, str) else cell)]


class ManifestRow(BaseModel):
    """The columns that every manifest has. Ids stay text."""

    model_config = ConfigDict(allow_inf_nan=False)

    participant_id: str
    path: str


def read_text(path: Path) -> str:
    """The text of a file that a user saved, in whatever encoding."""
    try:
        if path.stat().st_size > MAX_MANIFEST_MB * 2**20:
            raise InputError(f"{path} is over the limit of {MAX_MANIFEST_MB} MB for a table. Is it the right file?")
        decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    if decoded is None:
        raise InputError(f"{path} is not a text table. Save it as CSV or TSV in UTF-8.")
    return str(decoded)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _find_header(path: Path, text: str, required: list[str]) -> tuple[str, int, list[str]]:
    """The separator, line number and names of the first line that has the required columns."""
    candidates = [
        (separator, number, [_column_name(cell) for cell in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(text.splitlines()[:50], start=1)
        for separator in "\t,;|"
    ]
    separator, number, names = max(
        candidates, key=lambda candidate: len(set(required) & set(candidate[2])), default=(",", 1, [])
    )
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"{path}, row {number}: the header has no column {' or '.join(map(repr, missing))}; "
            f"it has {', '.join(names) or 'nothing'}. Add or rename it: the manifest needs {', '.join(required)}."
        )
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path}, row {number}: the column '{repeated[0]}' appears twice. Keep one.")
    return separator, number, names


def read_rows(path: Path, required: list[str]) -> dict[str, dict[str, str]]:
    """A table's rows as text, keyed by where they stand ("x.csv, row 3"). Missing cells are left out."""
    text = read_text(path)
    rows = {}
    try:
        separator, header_line, names = _find_header(path, text, required)
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t")
        for raw_cells in reader:
            cells, where = [cell.strip() for cell in raw_cells], f"{path}, row {reader.line_num}"
            if reader.line_num <= header_line or not any(cells):
                continue
            if any(cells[len(names) :]):
                raise InputError(f"{where}: more cells than the header has. Quote any cell that holds {separator!r}.")
            rows[where] = {name: cell for name, cell in zip(names, cells) if name and cell.lower() not in MISSING}
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table ({error}). Save it as CSV or TSV.") from None
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add them.")
    return rows


def _explain(where: str, error: Any) -> str:
    column = error["loc"][0] if error["loc"] else "the row"
    if error["type"] == "missing":
        return f"{where}: '{column}' is empty. Fill it in, or delete the row."
    return f"{where}: '{column}' cannot be {error['input']!r}: {error['msg'].removeprefix('Value error, ')}."


def read_manifest(path: Path | str, row_model: type[ManifestRow]) -> pd.DataFrame:
    """One validated row per file: the model's columns, `path` made absolute, and `where` for messages."""
    path = Path(path).expanduser()
    required = [name for name, field in row_model.model_fields.items() if field.is_required()]
    rows, problems = [], []
    for where, cells in read_rows(path, required).items():
        try:
            row = row_model.model_validate(cells)
        except ValidationError as invalid:
            problems += [_explain(where, error) for error in invalid.errors()]
            continue
        file = (path.parent / row.path.replace("\\", "/")).absolute()
        if not file.is_file():
            problems.append(f"{where}: there is no file '{row.path}'. Correct the path, relative to the manifest.")
        rows.append({**row.model_dump(), "path": str(file), "where": where})
    raise_problems(problems)
    return pd.DataFrame(rows)


def file_stamps(manifest: pd.DataFrame) -> list[tuple[str, int, int]]:
    """Each file's path, size and modification time: a cache key that changes when an input does."""
    return [(file, (stat := Path(file).stat()).st_size, stat.st_mtime_ns) for file in manifest["path"]]
