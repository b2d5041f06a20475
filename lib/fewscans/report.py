"""The headline table and the HTML report of a run, made from its executed notebooks and results files."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import nbformat
import pandas as pd

from fewscans.files import atomic

HEADLINE_LESSONS = ("05", "06", "11", "12")
HEADLINE_METRICS = ("balanced_accuracy", "accuracy")
CONDITIONS = ("data", "method", "scheme", "segment_s", "probe_s", "gallery", "metric")

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Few Scans report</title>
<style>
body { font-family: sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { display: block; max-width: 100%; margin: 1rem 0 }
table { border-collapse: collapse } td, th { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ddd }
</style>
<h1>Few Scans report</h1>
<p>Research software, not a medical device. Each row and figure names its data.</p>
{{ table | safe }}
{% for lesson in lessons %}
<h2>{{ lesson.title }}</h2>
<p><a href="notebooks/{{ lesson.file | urlencode }}">The executed notebook</a></p>
{% for png in lesson.figures %}<img alt="Figure {{ loop.index }}" src="data:image/png;base64,{{ png }}">{% endfor %}
{% endfor %}
</html>
"""


def headlines(executed: Sequence[Path]) -> pd.DataFrame:
    """Mean and SD over folds and repeats of each main result."""
    rows = []
    for notebook in executed:
        if notebook.name[:2] not in HEADLINE_LESSONS:
            continue
        table = pd.read_csv(notebook.parents[1] / "results" / f"{notebook.stem}.csv", dtype=str, keep_default_na=False)
        table = table[table["metric"].isin(HEADLINE_METRICS)]
        conditions = [name for name in CONDITIONS if name in table]
        for values, group in table.groupby(conditions, sort=False):
            percent = 100 * pd.to_numeric(group["value"])
            spread = f" ± {percent.std():.1f}" if len(percent) > 1 else ""
            result = f"{percent.mean():.1f}{spread} %"
            rows.append({"lesson": notebook.name[:2], **dict(zip(conditions, values)), "result": result})
    summary = pd.DataFrame(rows).fillna("")
    return summary[[name for name in ("lesson", *CONDITIONS, "result") if name in summary and summary[name].any()]]


def _section(path: Path) -> dict[str, object]:
    cells = nbformat.read(path, as_version=4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    title = cells[0].source.splitlines()[0].lstrip("# ")
    return {
        "title": title,
        "file": path.name,
        "figures": [data["image/png"] for data in outputs if "image/png" in data],
    }


def write_report(executed: Sequence[Path]) -> Path:
    """One self-contained page with the headline table and every figure."""
    summary = headlines(executed)
    table = "" if summary.empty else summary.to_html(index=False, border=0, justify="left")
    page = jinja2.Template(PAGE, autoescape=True).render(table=table, lessons=[_section(path) for path in executed])
    path = executed[0].parents[1] / "report.html"
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return path
