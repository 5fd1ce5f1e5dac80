"""`embodied list`."""

import textwrap
from collections.abc import Sequence

import embodied_policies.factory  # noqa: F401 (registers our networks)
from embodied.cli.main import takes_no_settings
from embodied.datasets.read import formats
from embodied.experiment import presets
from embodied_core import registry
from embodied_core.errors import UserError
from embodied_envs.registry import task_names


def main(arguments: Sequence[str]) -> None:
    """Print every option of every group, then the networks and dataset formats, with plugins' own."""
    if not takes_no_settings("list", arguments):
        return
    lines = []
    for group in presets.groups_of("train"):
        for option, purpose in presets.options(group).items():
            lines.append(f"{f'{group}={option}':<22} {purpose}")
            if group == "task" and (names := _names(option)):
                lines.append(textwrap.indent(textwrap.fill(names, 82, break_on_hyphens=False), " " * 23))
        lines.append("")
    for kind in ("backbone", "encoder"):
        for name in registry.names(kind):
            lines.append(f"{f'policy.{kind}={name}':<29} {registry.summary_of(kind, name)}")
    lines += ["", f"Dataset formats: {', '.join(each.title for each in formats())}", ""]
    print("\n".join(lines), end="")  # in one write, so that `embodied list | head` does not break the pipe


def _names(suite: str) -> str:
    try:
        return ", ".join(task_names(suite))
    except UserError as missing:
        return str(missing)
