import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toy
from embodied.buffers.batch import Trajectory
from embodied.buffers.mixer import DataMixer, Mix
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.rewards.task import SuccessReward
from embodied.utils.seeding import Random


@given(
    shapes=st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=8),
    capacity=st.integers(2, 60),
    chunk=st.integers(1, 5),
    horizon=st.integers(1, 12),
)
def test_samples_agree_with_the_episodes_that_they_come_from(shapes, capacity, chunk, horizon):
    episodes = [
        toy.episode(length, 100 * index, np.arange(length) + index, terminated=terminated)
        for index, (length, terminated) in enumerate(shapes)
    ]
    saved, replay = ReplayBuffer(Layout(toy.spec()), capacity), ReplayBuffer(Layout(toy.spec()), capacity)
    for episode in episodes:
        saved.add(episode)
    replay.load_state_dict(saved.state_dict())
    rows = replay.draw(24, Random(0, "test"))
    batch, chunks = replay.batch(rows, chunk, horizon, 0.9), replay.batch(rows, chunk)
    for sample, state in enumerate(batch.obs["state"]):
        index, start = divmod(int(state), 100)
        episode = episodes[index]
        executed, earned = episode.actions[start : start + chunk, 0], episode.rewards[start : start + horizon]
        assert len(executed) > 0
        assert chunks.action[sample, chunks.mask[sample] > 0, 0].tolist() == executed.tolist()
        assert set(batch.action[sample, :, 0].tolist()) == set(executed.tolist())
        assert batch.reward[sample] == pytest.approx(sum(r * 0.9**k for k, r in enumerate(earned)), rel=1e-5)
        assert batch.next_obs["state"][sample] == state + len(earned)
        ended = episode.terminated and start + len(earned) == len(episode)
        assert batch.discount[sample] == pytest.approx(0 if ended else 0.9 ** len(earned))


def test_a_chunk_starts_at_every_step_equally_often():
    replay = ReplayBuffer.of(Layout(toy.spec()), [toy.episode(1), toy.episode(3, first=10)])
    states, counts = replay.sample(8000, Random(0, "test"), 2).obs["state"].unique(return_counts=True)
    assert states.tolist() == [0, 10, 11, 12]
    assert counts.tolist() == pytest.approx([2000] * 4, rel=0.08)


def experience(demo_steps, capacity=1000, window=1000):
    demos = ReplayBuffer.of(Layout(toy.spec()), [toy.episode(demo_steps, first=-5000)])
    return DataMixer(ReplayBuffer(Layout(toy.spec()), capacity), demos, 0.9, window)


def drawn(data, count, **mix):
    return data.sample(count, Random(0, "test"), mix=Mix(**mix)).obs["state"].flatten()


def test_cloning_weighs_successes_by_their_evidence_and_the_critic_sees_no_demonstrations():
    data = experience(demo_steps=89)
    data.add(Trajectory(toy.episode(10, first=100, success=True, terminated=True)))
    data.add(Trajectory(toy.episode(500, first=1000, success=False)))
    anchor = data.sample_successes(200, Random(0, "test"), 2).obs["state"]
    assert ((anchor < 0).sum(), (anchor >= 100).sum(), (anchor >= 1000).sum()) == (180, 20, 0)
    states = drawn(data, 200, successes=0.25)
    assert states.min() >= 100
    assert 50 <= (states < 1000).sum() < 65


def test_failures_are_replayed_more_only_once_they_are_rare():
    data = experience(demo_steps=1, capacity=10_000)
    data.add(Trajectory(toy.episode(99, first=-100, success=False)))
    data.add(Trajectory(toy.episode(99, success=True, terminated=True)))
    assert (drawn(data, 4000, failures=0.4) < 0).float().mean() == pytest.approx(0.2 + 0.8 * 0.5, abs=0.03)
    data.add(Trajectory(toy.episode(9799, success=True, terminated=True)))
    assert (drawn(data, 4000, failures=0.4) < 0).float().mean() == pytest.approx(0.4, abs=0.01)
    assert (drawn(data, 4000, successes=0.5, failures=0.4) < 0).float().mean() == pytest.approx(0.2, abs=0.01)
    data.add(Trajectory(toy.episode(199, success=True, terminated=True)))  # overwrites the failure
    assert len(data.failures) == 0


def test_overwritten_and_old_successes_are_forgotten():
    data = experience(demo_steps=1, capacity=20, window=8)
    for first in (100, 200):
        data.add(Trajectory(toy.episode(5, first, success=True, terminated=True)))
    assert set(drawn(data, 300, successes=1).tolist()) == {102, 103, 104, *range(200, 205)}
    data.add(Trajectory(toy.episode(16, 300, success=False)))
    assert set(drawn(data, 300, successes=1).tolist()) == {203, 204}


def helped(*interventions):
    layout = Layout(toy.spec())
    data = DataMixer(ReplayBuffer(layout, 20), ReplayBuffer.of(layout, [], room=20), 0.5, 10)
    episode = toy.episode(5, success=True, terminated=True, interventions=np.array(interventions, bool))
    data.add(Trajectory(SuccessReward(0.5).label(episode)))
    return data


def test_a_takeover_that_reaches_the_end_keeps_its_success():
    demos = helped(0, 1, 0, 1, 1).demos
    found = demos.batch(demos.spaced_rows(9), 1, 1, 0.5)
    columns = found.obs["state"], found.action, found.reward, found.discount, found.next_obs["state"]
    expected = [[1, 3, 4], [1, 3, 4], [-1, -1, 0], [0.5, 0.5, 0], [2, 4, 5]]
    assert [column.flatten().tolist() for column in columns] == expected


def test_a_mistake_is_neither_credited_with_its_rescue_nor_cloned():
    data = helped(0, 0, 1, 0, 0)
    found = data.replay.batch(data.replay.spaced_rows(9), 1, 9, 0.5)
    assert found.next_obs["state"].flatten().tolist() == [2, 2, 5, 5, 5]
    assert found.discount.tolist() == [0] * 5
    assert found.reward[1].item() == pytest.approx(-1 / (1 - data.gamma))
    assert data.replay.batch(data.successes, 0).obs["state"].flatten().tolist() == [2, 3, 4]
    assert data.replay.batch(data.failures, 0).obs["state"].flatten().tolist() == [0, 1]


def test_replay_draws_only_the_steps_at_which_the_policy_looked():
    replay = ReplayBuffer.of(Layout(toy.spec(), stride=3), [toy.episode(7), toy.episode(6, first=100)])
    batch = replay.batch(replay.draw(200, Random(0, "test")), 3, 3, 0.9)
    pairs = zip(
        batch.obs["state"].flatten().tolist(), batch.next_obs["state"].flatten().tolist(), strict=True
    )
    assert set(pairs) == {(0, 3), (3, 6), (6, 7), (100, 103), (103, 106)}


def test_the_failure_rate_counts_the_latest_steps_and_forgets_old_failures():
    layout = Layout(toy.spec())
    mixer, rates = DataMixer(ReplayBuffer(layout, 10_000), ReplayBuffer.of(layout, []), 0.9, 100), []
    for length, success in ((3000, False), (1000, True), (2000, True), (1000, True)):
        mixer.add(Trajectory(dataclasses.replace(toy.episode(length), success=success)))
        rates.append(mixer.failure_rate())
    assert rates == pytest.approx([1, 0.75, 0.25, 0], abs=0.002)
