"""A run's report.html: one file with the verdict, the scores, the video and the curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from embodied.reporting.action_errors import ErrorSection
from embodied.reporting.charts import Chart, Series
from embodied.reporting.failures import Failures
from embodied.reporting.pages import render_page
from embodied.reporting.per_task import task_table
from embodied.reporting.video import Video
from embodied.runs.folder import SALIENCY
from embodied_core.files import read_bytes, write_text

DIAGNOSTICS = {
    "peak_load": "Peak force or load in training, as a share of the arm's limit",
    "descent_limit": "Descent limit, as a share of full speed",
    "value": "Critic's mean value",
    "critic_loss": "Critic loss",
    "clipped_fraction": "Fraction of ratios clipped",
    "bc_loss": "Cloning loss while finetuning",
    "hindsight_loss": "Image encoder's side loss",
    "entropy": "Entropy of the head",
    "temperature": "Temperature",
}


def policy_labels(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return what to call each of the three policies that a summary scores, by its key there."""
    base = "Cloned" if summary.get("start", "clone") == "clone" else "Untrained"
    return {"base": base, "last": "Last iterate", "final": "Shipped"}


def write_report(
    folder: Path,
    summary: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    video: Video | None,
    failures: Failures | None = None,
    errors: ErrorSection | None = None,
) -> None:
    """Write a run's report.html.

    Args:
        folder: the run, which holds config.yaml.
        summary: the contents of summary.json.
        rows: the rows of metrics.jsonl.
        video: None for a run with no simulator, whose report shows no test.
        failures: those of the test.
        errors: with no simulator, the policy's errors on held-out episodes.
    """

    def curve(stage: str, key: str) -> Series:
        found = [row for row in rows if row["stage"] == stage and row.get(key) is not None]
        band = [row["ci95"] for row in found if key == "success_rate" and "ci95" in row]
        name = {"train": "training, with exploration"}.get(stage, stage)
        return Series(name, [(row["step"], row[key]) for row in found], band)

    def outcome(title: str, key: str) -> Chart:
        learned = Series("validation, by the learned reward", curve("validation", f"judged_{key}").points)
        gentle = Series("validation, within the arm's limit", curve("validation", f"gentle_{key}").points)
        series = [curve("validation", key), curve("train", key), learned, gentle]
        return Chart(title, "env steps", series, percent=key == "success_rate")

    has_success = summary["base"]["ci95"] is not None
    outcomes = [
        outcome("Success", "success_rate") if has_success else outcome("Return", "mean_return"),
        outcome("Episode length", "mean_length"),
        Chart("Action error on held-out episodes", "updates", [curve("validation", "action_error")]),
    ]
    diagnostics = [
        *(Chart(title, "env steps", [curve("train", key)]) for key, title in DIAGNOSTICS.items()),
        Chart("Critic loss, offline", "updates", [curve("offline", "critic_loss")]),
        Chart("Cloning loss", "updates", [curve("clone", "loss")]),
    ]
    settings = yaml.compose_all(read_bytes(folder / "config.yaml"), yaml.SafeLoader)  # in any encoding
    minutes, seconds = divmod(round(summary["wall_seconds"]), 60)
    page = render_page(
        "report.html",
        summary=summary,
        facts=f"{folder.absolute().name} · {summary['algo']} · seed {summary['seed']} · "
        f"{summary['env_steps']:,} env steps · {minutes} min {seconds} s",
        policies=policy_labels(summary),
        tasks=task_table(summary["final"], {policy_labels(summary)["base"]: summary["base"]}),
        video=video,
        failures=failures if has_success else None,
        clips=video.clips if video else {},
        errors=errors,
        saliency=read_bytes(folder / SALIENCY) if (folder / SALIENCY).exists() else None,
        outcomes=outcomes,
        diagnostics=diagnostics,
        config=yaml.serialize_all(settings, allow_unicode=True),
        versions=", ".join(f"{name} {number}" for name, number in summary["versions"].items() if number),
    )
    write_text(folder / "report.html", page)
