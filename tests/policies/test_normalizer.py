import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toy
from embodied.utils.seeding import Random
from embodied_core.history import every_state, latest_state
from embodied_core.spec import Action, Signal, Spec
from embodied_envs import UserError
from embodied_policies import Policy
from embodied_policies.config import PolicyConfig
from embodied_policies.factory import make_actor
from embodied_policies.normalizer import Normalizer
from embodied_policies.observations import flatten, unflatten
from networks import obs

SPEC = Spec({"other": Signal((1,)), "joints": Signal((3,))}, (Action(-500, 500), Action()))


def test_the_crowded_middle_is_magnified_and_a_wild_value_stays_small():
    normalizer = Normalizer(toy.spec(2), PolicyConfig())
    approach = torch.cat([torch.linspace(0.1, 0, 400), torch.zeros(600)])
    normalizer.fit(obs(torch.stack([approach, torch.full((1000,), 7.0)], 1)), torch.zeros(1000, 4, 1))
    features = normalizer.normalize(obs([[0.0, 7], [0.001, 7], [0.099, 7], [0.1, 7], [50, -50]]))
    assert features[0].tolist() == [0, 0]
    assert features[1, 0] > 30 * (features[3, 0] - features[2, 0]) > 0
    assert features[4].abs().max() < 12


def test_an_offset_is_magnified_where_two_things_meet_and_not_where_they_mostly_lie():
    spec = Spec({"a_to_b": Signal((1,))}, (Action(),))
    carried = {"a_to_b": torch.cat([torch.full((600,), 0.24), torch.linspace(0.24, 0, 400)]).view(-1, 1, 1)}
    last_centimetre = {"a_to_b": torch.tensor([0.0, 0.01]).view(-1, 1, 1)}
    gaps = []
    for offsets in ((), ("a_to_b", "not_observed")):
        normalizer = Normalizer(spec, PolicyConfig())
        normalizer.fit(carried, torch.zeros(1000, 4, 1), offsets)
        gaps.append(normalizer.normalize(last_centimetre).diff(dim=0).item())
    assert gaps[1] > 10 * gaps[0] > 0


@pytest.mark.parametrize("relative_to", [None, "joints"])
def test_demonstrated_actions_fill_the_unit_range_and_come_back(relative_to):
    normalizer, random = Normalizer(SPEC, PolicyConfig(history=2, relative_to=relative_to)), Random(0, "test")
    state = 100 * random.normal(50, 8)
    actions = state[:, None, 5:7] + random.normal(50, 4, 2)
    seen = unflatten(state, SPEC.observations, 2)
    normalizer.fit(seen, actions)
    chunk = normalizer.normalize_actions(actions, seen)
    assert chunk.abs().max() == pytest.approx(1)
    torch.testing.assert_close(normalizer.unnormalize_actions(chunk, seen), actions, atol=1e-3, rtol=0)
    stays = torch.allclose(normalizer.unnormalize_actions(0 * chunk, seen)[:, 0, 0], state[:, 5])
    assert stays == (relative_to is not None)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"relative_to": "joint"}, "joints"),
        ({"relative_to": "other"}, "1 values, too few for 2 actions"),
        ({"chunk": 4, "horizon": 3}, "cannot be less"),
        ({"scheduler": "ddpm"}, "only to policy=diffusion"),
    ],
)
def test_an_impossible_architecture_is_refused(config, message):
    with pytest.raises(UserError, match=message):
        make_actor(SPEC, PolicyConfig(**config))


@given(steps=st.integers(1, 9), history=st.integers(1, 5), chunk=st.integers(1, 4))
def test_acting_sees_the_history_that_training_saw(steps, history, chunk):
    observations = np.arange(2 * steps, dtype=np.float32).reshape(steps, 2)
    states = every_state(observations, history)
    assert states[-1, ::2].tolist() == [2 * max(steps - age, 0) for age in range(history, 0, -1)]
    actor, seen = make_actor(toy.spec(2), PolicyConfig(history=history, chunk=chunk, horizon=4, width=4)), []
    plan = actor.plan
    actor.plan = lambda given, noise: seen.append(given["state"].flatten().numpy()) or plan(given, noise)
    policy = Policy(actor)
    policy(np.full(2, 99.0))
    policy.reset()
    for step, observation in enumerate(observations):
        policy(observation)
        assert latest_state(observations[: step + 1], history).tolist() == states[step].tolist()
    np.testing.assert_array_equal(seen[1:], states[::chunk])


def test_named_tensors_flatten_in_the_spec_s_order_whatever_their_own():
    signals = {"scalar": Signal(()), "matrix": Signal((2, 2)), "vector": Signal((1,))}
    flat = torch.arange(36.0).view(3, 12)
    named = unflatten(flat, signals, history=2)
    assert [values.shape for values in named.values()] == [(3, 2), (3, 2, 2, 2), (3, 2, 1)]
    assert named["matrix"][0, 1].tolist() == [[7, 8], [9, 10]]
    assert flatten(dict(reversed(named.items())) | {"unused": flat}, signals).equal(flat)
