"""Progress and messages: a live bar in a terminal or a notebook, or plain lines in a file."""

import html
import time
from types import TracebackType

from rich import progress
from rich.console import Console
from rich.text import Text

from embodied.utils.text import printable
from embodied_core.images import resized
from embodied_core.spec import Array, Camera

PICTURE_COLUMNS = 64
LINE_SECONDS = 20
REDRAWS_PER_SECOND = 4


class Progress:
    """A progress bar for one stage at a time, with messages beside it.

    The bar is shown inside a `with` block, and removed at its end. Output goes to stderr or, in a notebook,
    where stderr is drawn as an error, to stdout. A file gets a line every `LINE_SECONDS` in place of the bar.
    """

    def __init__(self) -> None:
        in_notebook = Console().is_jupyter
        self._console = Console(
            stderr=not in_notebook,
            force_jupyter=False,  # which would draw each message in a box of its own
            force_terminal=False if in_notebook else None,  # kernels set FORCE_COLOR
            highlight=False,
            markup=False,
            emoji=False,
            soft_wrap=True,
        )
        self._bar: _NotebookBar | _TerminalBar | None = None
        if in_notebook:
            self._bar = _NotebookBar()
        elif self._console.is_terminal:
            self._bar = _TerminalBar(self._console)
        self._stage, self._total, self._first = "", 0, 0
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.stop()

    def begin(self, stage: str, total: int, done: int = 0) -> None:
        """Start the bar again, for a stage of `total` units, of which `done` were finished earlier."""
        self._stage, self._total, self._first = stage, total, done
        self._began = self._last_line = time.monotonic()
        if self._bar is not None:
            self._bar.begin(stage, total, done)

    def update(self, done: int, note: str = "") -> None:
        """Move the bar to `done` units, and show `note` and the time left beside it."""
        now = time.monotonic()
        seconds = round((now - self._began) * (self._total - done) / max(done - self._first, 1))
        left = f"{seconds // 60}:{seconds % 60:02} left"
        if self._bar is not None:
            self._bar.update(done, note, left)
        elif now - self._last_line > LINE_SECONDS:
            self._last_line = now
            self.say(_as_line(self._stage, done, self._total, note, left))

    def say(self, message: str) -> None:
        """Print a message as plain text."""
        self._console.print(message)

    def show(self, picture: Array) -> None:
        """Draw a square uint8 image, two pixels to a character, if the terminal has colours."""
        if self._console.color_system is None:
            return
        side = max(min(PICTURE_COLUMNS, self._console.width) // 2, 1) * 2
        pixels, text = resized(picture, Camera(side, side)), Text()
        for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
            for top, bottom in zip(upper, lower, strict=True):
                text.append("▀", f"#{top.tobytes().hex()} on #{bottom.tobytes().hex()}")
            text.append("\n")
        self._console.print(text, end="")

    def warn(self, message: str) -> None:
        """Print a warning on one line, without any control characters that it holds."""
        self._console.print(f"Warning: {printable(message)}", style="yellow")


class _TerminalBar:
    """A bar that a thread redraws under the messages."""

    def __init__(self, console: Console) -> None:
        self._display = progress.Progress(
            progress.TextColumn("{task.description:<10}", style="bold", markup=False),
            progress.BarColumn(bar_width=None),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            progress.TextColumn("{task.fields[left]}", style="cyan", markup=False),
            console=console,
            transient=True,
            refresh_per_second=REDRAWS_PER_SECOND,
            redirect_stdout=False,
        )
        self._row = self._display.add_task("Starting", total=None, note="", left="")

    def start(self) -> None:
        self._display.start()

    def begin(self, stage: str, total: int, done: int) -> None:
        self._display.reset(self._row, total=total, completed=done, description=stage, note="", left="")

    def update(self, done: int, note: str, left: str) -> None:
        self._display.update(self._row, completed=done, note=note, left=left)

    def stop(self) -> None:
        self._display.stop()


class _NotebookBar:
    """A bar that is one output of the cell, replaced in place. It needs no widgets and no thread."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle  # every kernel has it

        self._output = DisplayHandle()
        self._shown = False
        self._stage, self._total, self._last_drawn = "", 0, 0.0

    def start(self) -> None:
        self._output.display({"text/plain": "Starting"}, raw=True)
        self._shown = True

    def begin(self, stage: str, total: int, done: int) -> None:
        self._stage, self._total = stage, total
        self._draw(done)

    def update(self, done: int, note: str, left: str) -> None:
        due = time.monotonic() - self._last_drawn > 1 / REDRAWS_PER_SECOND  # Jupyter drops a flood of output
        if due or done == self._total:
            self._draw(done, note, left)

    def stop(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)
        self._shown = False

    def _draw(self, done: int, *notes: str) -> None:
        if not self._shown:
            return
        self._last_drawn = time.monotonic()
        line = printable(_as_line(self._stage, done, self._total, *notes))
        # Inside <code>, Jupyter does not typeset dollar signs as maths.
        page = f'<progress value="{done}" max="{self._total}"></progress> <code>{html.escape(line)}</code>'
        self._output.update({"text/plain": line, "text/html": page}, raw=True)


def _as_line(stage: str, done: int, total: int, *notes: str) -> str:
    return ", ".join([f"{stage}: {done:,} of {total:,}", *filter(None, notes)])
