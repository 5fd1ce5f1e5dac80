"""`embodied export`."""

from collections.abc import Sequence
from dataclasses import dataclass

from embodied.cli.command import Command
from embodied.deployment.export import export
from embodied.outputs import output_folder
from embodied_policies.bundle import Bundle

EXAMPLES = """
    embodied export checkpoint=runs/peg out=exports/peg
"""


@dataclass(frozen=True)
class ExportConfig:
    checkpoint: str
    out: str | None = None


def main(arguments: Sequence[str]) -> None:
    Command("export", ExportConfig, EXAMPLES).run(arguments, _export)


def _export(config: ExportConfig) -> None:
    folder = output_folder(config.out, "exports", "policy")
    gap = export(Bundle.load(config.checkpoint), folder.resolve())
    print(f"Wrote {folder}. On fixed noise its actions are within {gap:.1e} of the bundle's.")
