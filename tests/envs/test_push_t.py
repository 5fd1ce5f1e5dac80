import math

import numpy as np
import pytest

from benchmark_suites import make, recording
from embodied.datasets.demos import DemosConfig, load_demos
from embodied_envs.rollout import run_episodes


def place(env, pusher, block, angle):
    """gym-pusht's own way to set a state turns the block about another point, and so moves it."""
    env.reset(seed=0)
    native = env.unwrapped
    native.agent.position, native.block.angle, native.block.position = pusher, angle, block


def test_it_steps_and_pays_as_gym_pusht_does():
    ours = make("pusht/pusht")
    theirs, paid = type(ours.unwrapped).__base__(), set()
    for seed in range(4):
        (observation, _), (expected, _) = ours.reset(seed=seed), theirs.reset(seed=seed)
        for _ in range(25):
            np.testing.assert_array_equal(observation["state"], expected.astype(np.float32))
            action = observation["state"][2:4]
            (observation, reward, *_), (expected, their_reward, *_) = ours.step(action), theirs.step(action)
            assert reward == pytest.approx(their_reward)
            paid.add(reward)
    assert len(paid) > 5


@pytest.mark.parametrize(("shift", "success"), [(0, True), (1, True), (3, False)])
def test_success_is_covering_95_percent_of_the_goal(shift, success):
    env = make("pusht/pusht")
    place(env, (50, 50), (256 + shift, 256), math.pi / 4)
    observation, reward, terminated, _, info = env.step(np.array([50, 50]))
    assert info["success"] == terminated == success == (info["coverage"] > 0.95)
    assert reward == pytest.approx(min(info["coverage"] / 0.95, 1))
    np.testing.assert_allclose(observation["geometry"][6:12], [-shift, 0] * 3, atol=1e-3)


def test_the_score_is_the_best_coverage_of_an_episode_not_the_last():
    env = make("pusht/pusht", time_limit=25)
    episodes = list(run_episodes([env], lambda _: lambda observation: observation["state"][2:4], range(6)))
    assert all(episode.score == episode.rewards.max() for episode in episodes)
    assert any(episode.score > episode.rewards[-1] for episode in episodes)


def test_the_human_actions_lead_to_the_recorded_states():
    env = make("pusht/pusht")
    config = DemosConfig(path=str(recording("pusht_human")), episodes=3)
    for episode in load_demos(config, env.task_spec, env.derived).episodes:
        x, y, *block, angle = episode.observations["state"][0].tolist()
        place(env, (x, y), block, angle)
        observation = [env.step(action)[0] for action in episode.actions[:40]][-1]
        np.testing.assert_allclose(observation["geometry"], episode.observations["geometry"][40], atol=3)


def test_the_camera_shows_what_the_human_data_does_with_no_mark_of_the_action():
    env = make("pusht/pusht", cameras=["scene"], image_size=96)
    config = DemosConfig(path=str(recording("pusht_human")), episodes=1, keys={"scene": "img"})
    (episode,) = load_demos(config, env.task_spec, env.derived).episodes
    x, y, *block, angle = episode.observations["state"][0].tolist()
    place(env, (x, y), block, angle)
    image = env.step(np.array([x, y]))[0]["scene"]
    assert (np.abs(image.astype(int) - episode.images["scene"][0]).max(2) > 20).sum() < 10
