"""A toy env whose goal is only in its instruction: to walk east, west or north."""

import gymnasium
import numpy as np

import toy

WORDS = ["go", "walk", "head", "east", "west", "north", "now", "please", "put", "red", "green", "blue", "on"]


class Compass(toy.Point):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.position / 10
        return self.position.astype(np.float32), {}


def _goal(direction):
    return lambda observation, info: observation @ direction > 0.5, lambda observation: np.multiply(
        direction, 1.5
    )


(at_east, to_east), (at_west, to_west), (at_north, to_north) = map(_goal, [(1, 0), (-1, 0), (0, 1)])


def at_corner(observation, info):
    return observation.min() > 0.5


gymnasium.register("Compass-v0", Compass, max_episode_steps=10)

TASK = {
    "task": "gym",
    "task.name": "compass:Compass-v0",
    "task.goals": {way: {"way": way} for way in ("east", "west", "north")},
    "task.instruction": "Go {way}",
    "task.wordings": ["walk {way}", "please head {way}"],
    "task.success": "compass:at_{way}",
    "task.expert": "compass:to_{way}",
}
SMALL = {
    "policy": {"width": 32, "depth": 2, "chunk": 2, "denoising_steps": 2},
    "bc": {"steps": 250, "batch_size": 64, "learning_rate": 5e-3, "tau": 0.1},
    "eval": {"episodes": 4, "validation_episodes": 2, "tiebreak_episodes": 0, "every": 90},
    "demos.episodes": 4,
    "num_envs": 3,
    "report.video": False,
    "second_core": False,
    "precision": "fp32",
}
FINETUNE = {
    "steps": 180,
    "checkpoint.every": 60,
    "algo": {"critic": {"width": 16, "members": 2}, "states": 8, "critic_batch": 16, "bc_batch": 16},
    "algo.warmup_updates": 40,
}
