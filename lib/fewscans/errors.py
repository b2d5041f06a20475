"""The error that users are meant to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

LISTED_PROBLEMS = 10


class InputError(Exception):
    """A problem with a user's files or settings. The message names the cause and the fix."""

    def __init__(self, *problems: str) -> None:
        rest = [f"... and {len(problems) - LISTED_PROBLEMS} more."] if len(problems) > LISTED_PROBLEMS else []
        super().__init__("\n".join([*problems[:LISTED_PROBLEMS], *rest]))
        self.problems = problems

    def _render_traceback_(self) -> list[str]:
        """Make Jupyter show the message alone."""
        return [f"InputError: {self}"]


def raise_problems(problems: Sequence[str]) -> None:
    """Report several problems at once; do nothing if there are none."""
    if problems:
        raise InputError(*problems)


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """Point to the known name that a mistyped one most likely means."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
