"""The `fewscans` command."""

import argparse
import sys
from collections.abc import Sequence

from fewscans import __version__
from fewscans.errors import InputError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fewscans", description="Deep learning on brain MRI when data is scarce.")
    parser.add_argument("--version", action="version", version=__version__)
    run = parser.add_subparsers(required=True).add_parser("run", help="run lessons and write a report")
    run.set_defaults(command=run_lessons)
    run.add_argument(
        "lessons", nargs="*", metavar="LESSON", help="a number, dementia, fingerprinting or all (default: the core)"
    )
    run.add_argument("--size", choices=["smoke", "laptop", "paper"], help="default: laptop")
    run.add_argument("--out", metavar="DIR", help="folder for notebooks, results and the report (default: output)")
    run.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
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
