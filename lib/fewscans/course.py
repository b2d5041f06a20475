"""Find lessons, check their parameters and run them through papermill."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fewscans.errors import InputError, nearest_hint, raise_problems
from fewscans.settings import RunSettings

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TRACKS = {"dementia": range(1, 10), "fingerprinting": range(10, 20)}
CORE = (0, 1, 2, 3, 4, 5, 10, 11, 12)


def find_lessons(names: Sequence[str]) -> list[Path]:
    """The notebooks for lesson numbers, track names or "all", in course order. No names means the core."""
    notebooks = {int(path.name[:2]): path for path in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))}
    choices: dict[str, Sequence[int]] = {"all": list(notebooks), **TRACKS, **{f"{n:02}": [n] for n in notebooks}}
    names = [name.lower().zfill(2) for name in names]
    raise_problems([f"There is no lesson '{n}'. Choose from: {', '.join(choices)}." for n in names if n not in choices])
    numbers = {number for name in names for number in choices[name]} or set(CORE)
    return [path for number, path in notebooks.items() if number in numbers]


def settings_type(lesson: Path) -> type[RunSettings]:
    """The settings of the lesson's track."""
    track = next((name for name, numbers in TRACKS.items() if int(lesson.name[:2]) in numbers), None)
    return import_module(f"fewscans.{track}.settings").Settings if track else RunSettings


def assign_parameters(lessons: Sequence[Path], parameters: Mapping[str, str]) -> dict[Path, dict[str, Any]]:
    """Give each lesson the parameters that it takes, validated and typed. Refuse any that none takes."""
    types = {lesson: settings_type(lesson) for lesson in lessons}
    known = {name for kind in types.values() for name in kind.model_fields}
    raise_problems([f"Unknown parameter '{n}'. {nearest_hint(n, known)}" for n in parameters if n not in known])
    assigned = {}
    for lesson, kind in types.items():
        own = {name: value for name, value in parameters.items() if name in kind.model_fields}
        assigned[lesson] = kind.from_parameters(own).model_dump(mode="json", include={*own, "size", "out"})
    return assigned


def run_lesson(lesson: Path, parameters: Mapping[str, Any]) -> Path:
    """Execute a lesson with its progress bars in the terminal, and return the executed notebook."""
    import logging

    import papermill
    from nbclient.exceptions import DeadKernelError

    executed = Path(parameters["out"]) / "notebooks" / lesson.name
    if executed.resolve() == lesson.resolve():
        raise InputError(f"`--out {parameters['out']}` would overwrite the lessons themselves. Choose another folder.")
    executed.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of settings that the first cell does not list
    os.environ["FEWSCANS_PROGRESS"] = "text"
    print(f"{lesson.stem} ...", flush=True)
    start = time.perf_counter()
    try:
        papermill.execute_notebook(
            lesson,
            executed,
            dict(parameters),
            progress_bar=False,
            stderr_file=sys.stderr,
            request_save_on_cell_execute=False,
            extra_arguments=["--log-level=ERROR"],
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}\nSee {executed}."
        raise InputError(f"Lesson {lesson.stem} stopped.\n{cause}") from None
    except DeadKernelError:
        raise InputError(
            f"Lesson {lesson.stem} was killed, most often for lack of memory. Use a smaller size or batch, or close "
            "other programs. The same command resumes it."
        ) from None
    print(f"{lesson.stem} took {time.perf_counter() - start:.0f} s", flush=True)
    return executed
