"""The `fewscans` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from fewscans import __version__
from fewscans.errors import InputError


def codes(text: str) -> dict[str, str]:
    return {code.strip(): meaning.strip() for code, meaning in (pair.split("=") for pair in text.split(","))}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fewscans", description="Deep learning on brain MRI when data is scarce.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", help="run lessons and write a report")
    run.set_defaults(command=run_lessons)
    run.add_argument(
        "lessons", nargs="*", metavar="LESSON", help="a number, dementia, fingerprinting or all (default: the core)"
    )
    run.add_argument("--size", choices=["smoke", "laptop", "paper"], help="default: laptop")
    run.add_argument("--out", metavar="DIR", help="folder for notebooks, results and the report (default: output)")

    manifest = commands.add_parser("manifest", help="list a folder's scans or runs in a manifest")
    manifest.set_defaults(command=write_manifest)
    manifest.add_argument("folder", type=Path, metavar="FOLDER")
    manifest.add_argument("--out", type=Path, required=True, metavar="MANIFEST", help="a new .csv or .tsv file")
    manifest.add_argument("--table", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    manifest.add_argument("--variant", metavar="TEXT", help="the atlas, space or smoothing, where there are several")
    manifest.add_argument("--tr", type=float, metavar="SECONDS", help="in place of the sidecars' TR")
    manifest.add_argument("--sex-codes", type=codes, metavar="1=M,2=F", help="what the table's numbers mean")

    check = commands.add_parser("check", help="read every file of a manifest and list all problems")
    check.set_defaults(command=check_manifest)
    check.add_argument("manifest", type=Path, metavar="MANIFEST")
    check.add_argument(
        "--role", choices=["target", "related", "unlabeled", "new"], help="default: target, or unlabeled without labels"
    )

    for command in (run, check):
        command.add_argument(
            "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter"
        )
    return parser


def run_lessons(arguments: argparse.Namespace) -> None:
    from fewscans import course  # imported late, so that --help is instant

    flags = {name: value for name in ("size", "out") if (value := getattr(arguments, name))}
    assigned = course.assign_parameters(course.find_lessons(arguments.lessons), dict(arguments.parameters) | flags)
    executed = [course.run_lesson(lesson, parameters) for lesson, parameters in assigned.items()]

    from fewscans import report

    if not (headlines := report.headlines(executed)).empty:
        print(f"\n{headlines.to_string(index=False)}")
    print(f"\nReport: {report.write_report(executed)}")


def write_manifest(arguments: argparse.Namespace) -> None:
    from fewscans.importing.build import build_manifest

    build_manifest(
        arguments.folder, arguments.out, arguments.table, arguments.variant, arguments.tr, arguments.sex_codes
    )


def check_manifest(arguments: argparse.Namespace) -> None:
    from fewscans.importing.check import find_problems

    if problems := find_problems(arguments.manifest, arguments.role, dict(arguments.parameters)):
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
        print("fewscans: interrupted. Finished stages are kept for the next run.", file=sys.stderr)
        return 130
    return 0
