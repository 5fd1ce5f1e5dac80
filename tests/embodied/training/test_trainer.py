"""The trainer, driven directly on tiny networks."""

import pytest

import embodied
import networks
from embodied.algorithms import AlgoConfig, BufferInputs
from embodied.rollout.collector import LocalCollector
from embodied.runs.checkpoint import to_bytes
from embodied.training.run import ActiveRun
from embodied.training.trainer import Schedule, Trainer
from embodied.utils.progress import Progress
from embodied_core.errors import Stopped
from embodied_core.settings import parse
from embodied_policies.policy import play

CRITIC = {"critic": {"members": 3, "width": 4, "depth": 1}}
OFF = CRITIC | {"critic_batch": 8, "warmup_steps": 20, "warmup_updates": 4, "steps_per_update": 10}
HEAD = {"widths": [4]}
METHODS = {
    "ogpo": OFF | {"states": 4, "bc_batch": 4, "best_of": 2, "chi2_weight": 0.1, "round": 2},
    "calql": OFF | {"states": 4, "bc_batch": 4, "round": 2},
    "rlpd": OFF | HEAD,
    "dsrl": OFF | HEAD | {"offline_updates": 2},
    "expo": OFF | HEAD | {"best_of": 2, "bc_batch": 4},
    "residual": OFF | HEAD | {"offline_updates": 2},
    "iql": OFF | {"offline_updates": 2, "bc_batch": 4, "famo2o": True},
    "dppo": CRITIC | {"epochs": 1},
    "resip": CRITIC | HEAD | {"epochs": 1},
    "distill": {"steps_per_update": 10},
}
STEPS = 100


class Training:
    """A trainer in its own run, which goes on from any checkpoint in `folder`."""

    def __init__(self, method, folder, callbacks=()):
        config = parse(AlgoConfig, {"name": method, "gamma": 0.9} | METHODS[method])
        tasks = [embodied.make_env("gym/toy:Point-v0") for _ in range(3)]
        small = {"width": 4, "depth": 1, "chunk": 2, "denoising_steps": 2}
        base = networks.actor(tasks[0].task_spec, name="diffusion", scheduler="ddpm", **small)
        teacher = networks.actor(tasks[0].task_spec, history=2, **small)
        demos = list(play(tasks[:1], teacher, [0]))
        algorithm = networks.algorithm(config, base, steps=STEPS, teacher=teacher)
        needs = config.requirements
        schedule = Schedule(STEPS, 25, 60, 40, needs.offline_updates, needs.learns_offline)
        collector = LocalCollector(tasks, algorithm.observer, 0, pytest.fail)
        folder.mkdir(exist_ok=True)
        self.run, self.validated = ActiveRun(folder, Progress(), callbacks=callbacks), []
        buffer = algorithm.make_buffer(BufferInputs(lambda: demos, folder))
        self.trainer = self.run.attach("finetuning", Trainer(algorithm, buffer, collector, schedule))

    def finish(self):
        self.trainer.run(self.run, lambda step, _: self.validated.append(step))
        rows = [row | {"wall_seconds": 0} for row in self.run.log.rows]
        return to_bytes({"trainer": self.trainer.state_dict(), "rows": rows})


def test_every_method_of_ours_is_here():
    assert set(METHODS) == {name for name in AlgoConfig.variants() if not name.startswith("sb3")}


@pytest.mark.parametrize("method", METHODS)
def test_it_resumes_bit_for_bit_in_the_middle_of_episodes(method, tmp_path):
    stopped = Training(method, tmp_path / "run")

    def poll():
        if stopped.trainer.collector.steps > 70:
            stopped.run.save()
            raise Stopped(2)

    stopped.run.poll = poll
    with pytest.raises(Stopped):
        stopped.finish()
    resumed = Training(method, tmp_path / "run")
    assert resumed.trainer.algorithm.updates == stopped.trainer.algorithm.updates > 0
    assert resumed.finish() == Training(method, tmp_path / "unbroken").finish()
    assert resumed.trainer.algorithm.updates > stopped.trainer.algorithm.updates


@pytest.mark.parametrize(("method", "validated"), [("rlpd", [60, 100]), ("iql", [0, 60, 100])])
def test_each_duty_is_done_when_it_is_due_and_at_the_end(method, validated, tmp_path):
    class Saves(embodied.Callback):
        steps = ()

        def on_checkpoint(self, path):
            self.steps += (training.trainer.collector.steps,)

    training = Training(method, tmp_path, [saves := Saves()])
    training.finish()
    rows = [row for row in training.run.log.rows if row["stage"] == "train"]
    assert [row["step"] for row in rows] == [27, 51, 75, 100]  # three envs step at a time
    assert (training.validated, saves.steps) == (validated, (42, 81, 100))
    assert rows[-1]["updates"] == 4 + (100 - 20) // 10


def test_dagger_stores_the_teacher_s_chunk_for_each_observation_that_the_student_planned_from(tmp_path):
    training = Training("distill", tmp_path)
    teacher = training.trainer.algorithm.teacher
    teacher.plan = lambda seen, noise: seen["state"][:, -1:].repeat(1, 2, 1) / 2
    training.finish()
    labels = training.trainer.buffer
    assert len(labels) > 30
    assert (labels.chunks == labels.states[:, None] / 2).all()
