"""A run's report.html: one file with the verdict, the figures, the video and the curves."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from embodied.evaluation.charts import Series, chart
from embodied.evaluation.video import Video
from embodied_envs.files import read_text, write_text

DIAGNOSTICS = {
    "value": "Critic's mean value",
    "critic_loss": "Critic loss",
    "clipped_fraction": "Fraction of ratios clipped",
    "bc_loss": "Cloning loss while finetuning",
    "entropy": "Entropy of the head",
    "temperature": "Temperature",
}


def policy_labels(summary: Mapping[str, Any]) -> dict[str, str]:
    base = "Cloned" if summary.get("start", "clone") == "clone" else "Untrained"
    return {"base": base, "last": "Last iterate", "final": "Shipped"}


def write_report(
    folder: Path, summary: Mapping[str, Any], rows: Sequence[Mapping[str, Any]], video: Video | None
) -> None:
    """`video` is None for a run with no simulator, and so no test."""

    def curve(stage: str, key: str) -> Series:
        found = [row for row in rows if row["stage"] == stage and row.get(key) is not None]
        band = [row["ci95"] for row in found if key == "success_rate" and "ci95" in row]
        name = {"train": "training, with exploration"}.get(stage, stage)
        return Series(name, [(row["step"], row[key]) for row in found], band)

    def outcome(title: str, key: str) -> str:
        judged = curve("validation", f"judged_{key}")
        extra = [Series("validation, by the learned reward", judged.points, [])] if judged.points else []
        return chart(
            title, "env steps", [curve("validation", key), curve("train", key), *extra], key == "success_rate"
        )

    first = ("Return", "mean_return") if summary["base"]["ci95"] is None else ("Success", "success_rate")
    diagnostics = [chart(title, "env steps", [curve("train", key)]) for key, title in DIAGNOSTICS.items()]
    diagnostics.append(chart("Critic loss, offline", "updates", [curve("offline", "critic_loss")]))
    held_out = chart("Action error on held-out episodes", "updates", [curve("validation", "action_error")])
    minutes, seconds = divmod(round(summary["wall_seconds"]), 60)
    texts = {
        "task": summary["task"],
        "facts": f"{folder.absolute().name} · {summary['algo']} · seed {summary['seed']} · "
        f"{summary['env_steps']:,} env steps · {minutes} min {seconds} s",
        "verdict": summary["verdict"],
        "config": read_text(folder / "config.yaml"),
        "versions": ", ".join(f"{name} {number}" for name, number in summary["versions"].items() if number),
    }
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).substitute(
        {name: escape(text) for name, text in texts.items()},
        style=files(__package__).joinpath("style.css").read_text(encoding="utf-8"),
        test="" if video is None else _test(summary, video),
        outcomes=outcome(*first) + outcome("Episode length", "mean_length") + held_out,
        diagnostics="".join(diagnostics) + chart("Cloning loss", "updates", [curve("clone", "loss")]),
    )
    write_text(folder / "report.html", page)


def _test(summary: Mapping[str, Any], video: Video) -> str:
    cards = "".join(_card(label, summary[key]) for key, label in policy_labels(summary).items())
    image = ""
    if video.webp is not None:
        source = f"data:image/webp;base64,{b64encode(video.webp).decode()}"
        image = f'<img src="{source}" alt="Video of the policy before and after, side by side">'
    return f"""<div class="cards">{cards}</div>
<p class="note">Each policy was scored on the same {summary["final"]["episodes"]:,} test starts, which neither
training nor validation used. Validation chose the policy from env step {summary["shipped_step"]:,}.</p>
<h2>Before and after</h2>
{image}
<p class="note">{escape(video.caption)}</p>"""


def _card(label: str, scores: Mapping[str, Any]) -> str:
    if scores["ci95"] is None:
        headline, detail = f"{scores['mean_return']:.4g}", "mean return"
    else:
        low, high = scores["ci95"]
        headline, detail = f"{scores['success_rate']:.1%}", f"success<br>95% interval {low:.1%} to {high:.1%}"
    length = f"{scores['mean_length']:.0f} steps an episode"
    length += "" if scores["mean_score"] is None else f", score {scores['mean_score']:.3g}"
    return f'<div class="card">{label}<strong>{headline}</strong><small>{detail}<br>{length}</small></div>'
