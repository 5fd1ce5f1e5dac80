"""`embodied highlevel`."""

from collections.abc import Sequence

from embodied.cli.command import Command
from embodied.deployment.narration import HighLevelConfig, add_high_level
from embodied.reporting.tables import Table
from embodied.utils.outputs import claimed_output

EXAMPLES = """
    embodied highlevel --config tidy.yaml checkpoint=runs/phrases path=phrase_demos out=runs/tidy
    embodied highlevel checkpoint=runs/tidy 'path=[phrase_demos,runs/corrected]' out=runs/tidy-2
"""


def main(arguments: Sequence[str]) -> None:
    """Fit a high-level policy, and write it with its low level as one bundle."""
    Command("highlevel", HighLevelConfig, EXAMPLES).run(arguments, _fit)


def _fit(config: HighLevelConfig) -> None:
    with claimed_output(config.out, "runs", "highlevel") as folder:
        steps = add_high_level(config, folder)
    rows = [{"Phrase": phrase, "Steps learned from": f"{count:,}"} for phrase, count in steps.items()]
    print(f"{Table(rows, ['Phrase']).plain()}\nWrote {folder}")
