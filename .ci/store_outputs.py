"""Copy the outputs of executed lessons into `notebooks/`. Usage: `store_outputs.py EXECUTED.ipynb...`."""

import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode


def is_transient(output: NotebookNode) -> bool:
    """Progress bars and widgets mean nothing without a running kernel."""
    is_bar = output.get("name") == "stderr" and ("\r" in output.text or not output.text.replace("\x1b[A", "").strip())
    return is_bar or "application/vnd.jupyter.widget-view+json" in output.get("data", {})


def store_outputs(executed: Path) -> None:
    lesson_path = Path(__file__).parents[1] / "notebooks" / executed.name
    lesson = nbformat.read(lesson_path, as_version=4)
    ran = {cell.id: cell for cell in nbformat.read(executed, as_version=4).cells}
    for count, cell in enumerate((cell for cell in lesson.cells if cell.cell_type == "code"), start=1):
        if cell.id not in ran or ran[cell.id].source != cell.source:
            raise SystemExit(f"{lesson_path.name} changed after it was run. Run it again.")
        cell.execution_count = count
        cell.outputs = [output for output in ran[cell.id].outputs if not is_transient(output)]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(lesson, lesson_path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        store_outputs(Path(name))
