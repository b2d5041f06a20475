"""The `fewscans` command. Each subcommand imports what it needs late, so that --help is instant."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from fewscans import __version__
from fewscans.errors import InputError


def codes(text: str) -> dict[str, str]:
    return {code.strip(): meaning.strip() for code, meaning in (pair.split("=") for pair in text.split(","))}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fewscans", description="Deep learning on brain MRI when data is scarce.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True)

    def add(name: str, command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        return subparser

    run = add("run", run_lessons)
    run.add_argument("lessons", nargs="*", metavar="LESSON", help="a number, a track or all (default: the core)")
    run.add_argument("--dry-run", action="store_true", help="list what would be trained and what reused")

    sweep = add("sweep", sweep_grid)
    sweep.add_argument("grid", type=Path, metavar="GRID.yaml")
    sweep.add_argument("--executor", choices=["local", "slurm"], default="local")
    sweep.add_argument("--workers", type=positive, metavar="N", help="points at once (default: 1, or 256 on Slurm)")

    pretrain = add("pretrain", pretrain_encoder)
    add("init", copy_course).add_argument("folder", type=Path, metavar="DIR")

    manifest = add("manifest", write_manifest)
    manifest.add_argument("folder", type=Path, metavar="FOLDER")
    manifest.add_argument("--out", type=Path, required=True, metavar="MANIFEST", help="a new .csv or .tsv file")
    manifest.add_argument("--table", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    manifest.add_argument("--variant", metavar="TEXT", help="the atlas, space or smoothing, where there are several")
    manifest.add_argument("--tr", type=float, metavar="SECONDS", help="in place of the sidecars' TR")
    manifest.add_argument("--sex-codes", type=codes, metavar="1=M,2=F", help="what the table's numbers mean")

    check = add("check", check_manifest)
    check.add_argument("manifest", type=Path, metavar="MANIFEST")
    roles = ["target", "related", "unlabeled", "new"]
    check.add_argument("--role", choices=roles, help="default: target, or unlabeled if there are no labels")

    for command in (run, sweep):
        command.add_argument("--notebooks", type=Path, metavar="DIR", help="your own copies of the lessons")
    for command in (run, sweep, pretrain):
        command.add_argument("--size", choices=["smoke", "laptop", "paper"], help="default: laptop")
        command.add_argument("--out", metavar="DIR", help="folder for all that is written (default: output)")
    for command in (run, sweep, pretrain, check):
        command.add_argument(
            "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter"
        )
    return parser


def _parameters(arguments: argparse.Namespace) -> dict[str, str]:
    flags = {name: value for name in ("size", "out") if (value := getattr(arguments, name, None))}
    return dict(arguments.parameters) | flags


def run_lessons(arguments: argparse.Namespace) -> None:
    """Run lessons and write a report."""
    from fewscans import course

    lessons = course.find_lessons(arguments.lessons, arguments.notebooks or course.NOTEBOOKS)
    assigned = course.assign_parameters(lessons, _parameters(arguments))
    if arguments.dry_run:
        return course.dry_run(assigned)
    executed = []
    for lesson, parameters in assigned.items():
        with course.timed(lesson):
            executed.append(course.run_lesson(lesson, parameters))

    from fewscans import report

    if not (summary := report.headlines(executed)).empty:
        print(f"\n{summary.to_string(index=False)}")
    notebooks = {path.stem.replace("_", " "): path for path in executed}
    print(f"\nReport: {report.write_report(executed[0].parents[1] / 'report.html', summary, notebooks)}")


def sweep_grid(arguments: argparse.Namespace) -> None:
    """Run a lesson over a grid of parameters."""
    from fewscans import course, sweep
    from fewscans.settings import RunSettings

    given = _parameters(arguments)
    out, notebooks = RunSettings.from_parameters({"out": given.pop("out", None)}).out, arguments.notebooks
    sweep.run_sweep(arguments.grid, given, out, notebooks or course.NOTEBOOKS, arguments.executor, arguments.workers)


def pretrain_encoder(arguments: argparse.Namespace) -> None:
    """Run stage 1 alone, also under torchrun. Lessons with the same parameters reuse it."""
    from fewscans.dementia import ranks, settings, stages, study
    from fewscans.devices import pick_device

    chosen = settings.Settings.from_parameters(_parameters(arguments))
    with ranks.join_torchrun(pick_device(chosen.device)) as device:
        for fold in study.load_study(chosen).folds:  # all share one teacher, unless the target stands in
            teacher = stages.pretrain(fold.unlabeled, chosen.but(device=str(device)))
        if ranks.index() == 0:
            print(f"Pre-training is stored in {chosen.cache}. Last loss: {teacher.history['loss'].iloc[-1]:.4g}")


def copy_course(arguments: argparse.Namespace) -> None:
    """Copy the lessons, grids and manifest templates for editing."""
    from fewscans import course

    course.copy_course(arguments.folder)
    print(f"Open them with: jupyter lab {arguments.folder}")
    print(f"Run them with: fewscans run --notebooks {arguments.folder / 'notebooks'}")


def write_manifest(arguments: argparse.Namespace) -> None:
    """List a folder's scans or runs in a manifest."""
    from fewscans.importing.build import build_manifest

    build_manifest(
        arguments.folder, arguments.out, arguments.table, arguments.variant, arguments.tr, arguments.sex_codes
    )


def check_manifest(arguments: argparse.Namespace) -> None:
    """Read every file of a manifest and list all problems."""
    from fewscans.importing.check import find_problems

    if problems := find_problems(arguments.manifest, arguments.role, _parameters(arguments)):
        print(*problems, sep="\n")
        raise InputError(f"Problems that would stop a run: {len(problems)}.")
    print("No problems.")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except (InputError, OSError) as error:
        print(f"fewscans: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fewscans: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0
