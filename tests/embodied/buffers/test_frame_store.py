"""Stored frames, their hindsight labels, and their augmentation."""

import shutil

import numpy as np
import pytest
import torch

from embodied.algorithms.cloning import hindsight_loss
from embodied.buffers.augmentation import augmented, shifted, with_pose_noise
from embodied.buffers.frame_store import GIB, FrameStore, require_disk
from embodied.buffers.hindsight import TO_GO, to_go
from embodied.utils.devices import CPU
from embodied.utils.seeding import Random
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.spec import Camera, Spec
from embodied_policies.config import PolicyConfig
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.observations import VISION

ROW = 16 * 16 * 3


@pytest.fixture(scope="module")
def encoder():
    return ImageEncoder(Spec({}, (), cameras={"a": Camera(16, 16)}), PolicyConfig())


def episode(shades, success=None, **observations):
    images = {"a": [np.full((16, 16, 3), shade, np.uint8) for shade in shades]}
    steps = len(shades) - 1
    return Episode(observations, np.zeros((steps, 1)), np.zeros(steps), success=success, images=images)


def shades(store, rows, history=1):
    return store.read(np.array(rows), history, CPU)["a"][..., 0, 0, 0].tolist()


@pytest.mark.parametrize("in_memory", [0, 4, 100])
def test_frames_are_stored_once_as_bytes_and_history_stays_within_an_episode(tmp_path, encoder, in_memory):
    store = FrameStore(tmp_path / "frames.bin", encoder, in_memory * ROW / GIB)
    store.add(episode([1, 2, 3]))
    store.add(episode([7, 8]))
    assert store.path.stat().st_size == 5 * ROW
    assert shades(store, [2, 3, 4], history=3) == [[1, 2, 3], [7, 7, 7], [7, 7, 8]]
    store.path.write_bytes(bytes(5 * ROW))
    assert np.count_nonzero(shades(store, range(5))) == min(in_memory, 5)


def test_a_resumed_store_drops_what_came_after_its_checkpoint(tmp_path, encoder):
    store, resumed = (FrameStore(tmp_path / "frames.bin", encoder, 3 * ROW / GIB) for _ in range(2))
    store.add(episode([1, 2]))
    state = store.state_dict()
    store.add(episode([3, 4, 5]))
    resumed.load_state_dict(state)
    resumed.add(episode([6, 7]))
    assert shades(resumed, range(len(resumed))) == [[1], [2], [6], [7]]
    store.path.write_bytes(bytes(ROW))
    with pytest.raises(UserError, match="cut short"):
        resumed.load_state_dict(state)


def test_frames_that_would_not_fit_are_refused_with_their_size(tmp_path, encoder):
    gib = shutil.disk_usage(tmp_path).total // GIB + 1
    with pytest.raises(UserError, match=f"need {gib:,}.0 GiB"):
        require_disk(tmp_path / "not/yet", encoder, gib * GIB // ROW, "Frames", "")


def test_hindsight_leads_to_the_grasp_and_then_to_the_end():
    pose = np.zeros((5, 6))
    pose[:, 2] = [0.008, 0.004, 0.0, 0.0, 0.004]
    signals = {"tool_pose": pose, "gripper": np.array([[1.0], [1.0], [0.9], [0.3], [0.3]])}
    labels = to_go(episode(range(5), True, **signals))
    np.testing.assert_allclose(np.sinh(2 * labels[:, 2]), [-2, -1, 0, 1, 0], atol=1e-5)
    assert np.isnan(to_go(episode(range(5), False, **signals))).all()
    assert to_go(episode(range(5), True, state=pose)).shape == (5, 0)


def test_the_side_loss_ignores_failures():
    features = torch.tensor([[[1.0, 9.0, 3.0, 9.0]], [[5.0, 9.0, 5.0, 9.0]]], requires_grad=True)
    loss = hindsight_loss({VISION: features, TO_GO: torch.tensor([[[1.0]], [[np.nan]]])}, cameras=2)
    loss.backward()
    assert (loss.item(), features.grad.flatten().tolist()) == (2.0, [0, 0, 2, 0, 0, 0, 0, 0])


def test_a_shift_repeats_the_edge():
    image = torch.arange(9, dtype=torch.uint8).view(1, 1, 3, 3, 1)
    assert shifted(image, torch.tensor([[1, -1]]), 1)[0, 0, ..., 0].tolist() == [
        [3, 3, 4],
        [6, 6, 7],
        [6, 6, 7],
    ]


def test_a_history_is_augmented_as_one_and_each_row_differently():
    image = torch.randint(256, (16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for shift, jitter in [(0.2, 0.0), (0.0, 0.2)]:
        images = augmented({"a": image.expand(2, 3, -1, -1, -1)}, ["a"], Random(0, "test"), shift, jitter)[
            "a"
        ]
        assert torch.equal(images[:, 0], images[:, 2])
        assert not torch.equal(images[0], images[1])
    assert (images - image).abs().max() <= 0.2 * 255


def test_pose_noise_reaches_the_goal_only_if_an_offset_to_it_is_observed():
    random = Random(0, "test")
    goal = random.normal(4000, 1, 3)
    assert with_pose_noise({"goal": goal}, random, 2)["goal"] is goal
    noisy = with_pose_noise({"goal": goal, "tool_to_goal": goal}, random, 2)
    assert float((noisy["goal"] - goal).std()) == pytest.approx(2, abs=0.1)
    assert noisy["tool_to_goal"] is goal


def test_pose_noise_follows_each_values_spread_and_leaves_height_tilt_offsets_and_motion_alone():
    random = Random(0, "test")
    poses = random.normal(4000, 1, 6) * torch.tensor([3.0, 0, 1, 1, 1, 1]) + torch.tensor([[0.0], [1.0]])
    noisy = with_pose_noise({"nut_pose": poses, "tool_to_nut": poses}, random, 0.5)
    assert noisy["tool_to_nut"] is poses
    assert (noisy["nut_pose"] - poses)[:, 0].std(0).tolist() == pytest.approx(
        [1.5, 0, 0, 0, 0, 0.5], abs=0.06
    )
    assert torch.allclose(noisy["nut_pose"].diff(dim=1), torch.ones(()), atol=1e-5)
