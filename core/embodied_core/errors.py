"""The errors that the command line reports in one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can put right. The message names the cause."""


class DivergenceError(RuntimeError):
    """A value stopped being finite. The message names its source."""


class Fault(RuntimeError):
    """An arm was stopped, or could not be reached. The message says why."""


class SensorLost(Fault):
    """An arm was stopped for want of a camera or a reward model, through no fault of its policy."""


class Stopped(BaseException):
    """A signal asked the program to stop, and it has reached a point where it can."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """Return the error for a mistyped name. It suggests the nearest valid one, and lists all if they are few.

    Args:
        kind: What the name should have been, such as "task" or "key".
        name: What was given.
        valid: The names that would have been accepted.
    """
    names = sorted(valid)
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names) or '(none)'}." if len(names) <= 30 else ""
    return UserError(f"Unknown {kind} '{name}'.{hint}{choices}")


def how_to_install(extra: str) -> str:
    """Return a sentence that tells the user how to install an optional extra of this package.

    Without -e, a copy would replace the editable install. Without the pins, extras can clash.
    """
    if extra == "lerobot":  # its versions clash with the pins
        return 'In the clone, in a new environment of Python 3.12 or newer, run: pip install -e ".[lerobot]"'
    return f'In the clone, run: pip install -c constraints.txt -e ".[{extra}]"'
