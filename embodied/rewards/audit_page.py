"""An audit's files: its figures, its page, and its worst mistakes as pictures."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from PIL import Image

from embodied.rewards.audit import Case
from embodied.rewards.vlm import data_url
from embodied_envs.files import write_json, write_text

SHOWN = 4
ROWS = {
    "auroc": "Successes ranked above the rest (AUROC)",
    "near_miss_auroc": "Above near misses alone",
    "true_positive_rate": "Successes passed",
    "failure_false_positive_rate": "Plain failures passed",
    "near_miss_false_positive_rate": "Near misses passed",
}


def write_audit(folder: Path, audit: dict[str, Any], cases: Sequence[Case]) -> None:
    scored = sorted((case for case in cases if case.score is not None), key=lambda case: case.score or 0.0)
    worst = (
        [case for case in scored[::-1] if case.kind != "success"][:SHOWN],
        [c for c in scored if c.kind == "success"][:SHOWN],
    )
    folder.mkdir(parents=True, exist_ok=True)
    for title, shown in zip(("highest-failure", "lowest-success"), worst, strict=True):
        for place, case in enumerate(shown, 1):
            Image.fromarray(case.picture).save(folder / f"{title}-{place}.png")
    write_text(folder / "audit.html", _page(audit, *worst))
    write_json(folder / "audit.json", audit)


def rows(audit: dict[str, Any]) -> list[tuple[str, ...]]:
    """Each figure's name, the reward's value and the raw pixels'."""
    sides = audit, audit["pixel_baseline"]
    return [
        (name, *("-" if s[key] is None else f"{s[key]:.0%}" for s in sides)) for key, name in ROWS.items()
    ]


def _page(audit: dict[str, Any], failures: Sequence[Case], successes: Sequence[Case]) -> str:
    def cards(cases: Sequence[Case]) -> str:
        def card(case: Case) -> str:
            passed = (case.score or 0.0) >= audit["threshold"]
            outcome = "passed" if passed else "refused"
            rightly = "rightly" if passed == (case.kind == "success") else "<b>wrongly</b>"
            caption = f"A {case.kind}, scored {case.score:.4g}: {outcome}, {rightly}"
            image = f'<img src="{data_url(case.picture)}" alt="A {case.kind}" width="224">'
            return f'<div class="card">{image}<small>{caption}</small></div>'

        return "".join(map(card, cases))

    reward, suggested = audit["reward"], audit["suggested_threshold"]
    facts = [f"{key} {reward[key]}" for key in ("name", "camera", "goal", "baseline") if reward.get(key)]
    facts += [
        f"threshold {audit['threshold']:.6g}",
        *([] if suggested is None else [f"suggested {suggested:.6g}"]),
    ]
    return Template(files(__package__).joinpath("audit.html").read_text("utf-8")).substitute(
        style=files("embodied.evaluation").joinpath("style.css").read_text("utf-8"),
        task=escape(audit["task"]),
        facts=escape(" · ".join(facts).removeprefix("name ")),
        verdict=escape(audit["verdict"]),
        rows="".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows(audit)),
        failures=cards(failures),
        successes=cards(successes),
    )
