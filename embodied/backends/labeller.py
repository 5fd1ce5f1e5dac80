"""Who says whether an episode succeeded, when a reward model asks: a person, or the task's own test."""

from PIL import Image

from embodied.backends.base import RolloutBackend
from embodied.rewards.config import LearnedConfig
from embodied.rewards.refitting import Question
from embodied.training.run import ActiveRun
from embodied.utils.text import printable
from embodied_core.errors import Fault, UserError

PICTURE = "question.png"  # in the run's folder, while a person is being asked
ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "s": None, "skip": None}


class Labeller:
    """Answers a `Refitter`'s questions. The run waits for a person, with any arm held."""

    def __init__(self, run: ActiveRun, backend: RolloutBackend, config: LearnedConfig) -> None:
        self._run, self._backend, self._config = run, backend, config

    def __call__(self, question: Question) -> bool | None:
        """Return whether the episode succeeded, or None if the person cannot tell."""
        if self._config.labeller == "task":
            return question.true_success
        run, path, task = self._run, self._run.folder / PICTURE, self._backend.tasks[0]
        self._backend.hold()
        run.save()  # so that no earlier answer is lost, whatever happens while it waits
        Image.fromarray(question.picture).save(path)
        run.progress.show(question.picture)
        goal = printable(
            (task.wordings[question.task][0] if question.task else self._config.goal) or task.name
        )
        try:
            answer = ""
            while answer not in ANSWERS:
                answer = self._backend.ask(f"An episode ended as in {path}. Is this done: {goal} [y/n/skip]")
        except UserError as error:
            raise Fault(f"The reward has a question, and its labeller has gone. {error}") from error
        path.unlink()
        return ANSWERS[answer]
