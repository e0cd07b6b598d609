import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from fbcc.data.augment import (
    DRAWS_PER_VIEW,
    AugmentSettings,
    colour_jitter,
    crop_boxes,
    resized_crop,
    rotated_crop,
    strong_augment,
    warp,
    weak_augment,
)


def boxes(count, size, least_area=0.08):
    return crop_boxes(size, least_area, torch.rand(count, 10), torch.rand(count, 10), torch.rand(count, 2))


@given(st.integers(0, 999), st.sampled_from([4, 9, 32]))
def test_crop_and_flip_match_torchvision(seed, size):
    torch.manual_seed(seed)
    images, where, flips = torch.rand(6, 3, size, size), boxes(6, size), torch.rand(6) < 0.5
    for image, box, flip, ours in zip(images, where, flips, resized_crop(images, where, flips), strict=True):
        theirs = reference.resized_crop(image, *box.int().tolist(), [size, size])
        torch.testing.assert_close(ours, theirs.flip(-1) if flip else theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("least_area", [0.08, 0.9])
def test_crops_are_distributed_like_torchvisions(least_area):
    torch.manual_seed(0)
    image = torch.zeros(3, 32, 32)
    theirs = torch.tensor([RandomResizedCrop.get_params(image, [least_area, 1], [3 / 4, 4 / 3]) for _ in range(1500)])
    for ours, other in zip(boxes(1500, 32, least_area).T, theirs.T, strict=True):
        assert ks_2samp(ours, other, method="asymp").pvalue > 0.001


@given(st.integers(0, 999), st.sampled_from([1, 3]))
def test_jitter_matches_torchvision_in_every_order(seed, channels):
    torch.manual_seed(seed)
    images, order = torch.rand(8, channels, 6, 6), torch.rand(8, 4).argsort(dim=1)
    changes = (2 * torch.rand(8, 4) - 1) * torch.tensor([0.4, 0.4, 0.4, 0.1])
    steps = [reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation, reference.adjust_hue]
    for image, change, turns, ours in zip(images, changes, order, colour_jitter(images, changes, order), strict=True):
        for step in turns.tolist():
            image = steps[step](image, float(change[step]) + (step < 3))
        torch.testing.assert_close(ours, image, atol=2e-5, rtol=0)


def test_each_image_draws_its_own_view_at_the_stated_rates():
    torch.manual_seed(0)
    image, draws = torch.rand(1, 3, 8, 8), torch.rand(2000, DRAWS_PER_VIEW)

    def share_equal(target, **settings):
        nothing = {"crop_area": 1, "flip": 0, "jitter": 0, "greyscale": 0}
        views = strong_augment(image.repeat(2000, 1, 1, 1), draws, AugmentSettings(**nothing | settings))
        return float(((views - target).abs().amax(dim=(1, 2, 3)) < 1e-5).float().mean())

    assert share_equal(image.flip(-1), flip=0.5) / share_equal(image) == pytest.approx(0.5, abs=0.04)
    assert share_equal(image, jitter=0.8) / share_equal(image) == pytest.approx(0.2, abs=0.04)
    grey = reference.rgb_to_grayscale(image)
    assert share_equal(grey, greyscale=0.2) / share_equal(image) == pytest.approx(0.2, abs=0.04)
    assert len(strong_augment(image.repeat(50, 1, 1, 1), draws[:50], AugmentSettings()).unique(dim=0)) == 50


def test_weak_views_are_every_padded_crop_and_its_mirror():
    torch.manual_seed(0)
    image = torch.rand(3, 16, 16)
    padded = torch.nn.functional.pad(image, [2] * 4)
    crops = [padded[:, top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    possible = torch.stack([*crops, *(crop.flip(2) for crop in crops)]).flatten(1)
    views = weak_augment(image.expand(1000, -1, -1, -1), torch.rand(1000, DRAWS_PER_VIEW), AugmentSettings())
    assert torch.equal(views.flatten(1).unique(dim=0), possible.unique(dim=0))


def test_a_rotated_crop_is_turned_by_its_own_count():
    images, draws = torch.rand(1, 3, 16, 16).expand(4, -1, -1, -1), torch.rand(1, DRAWS_PER_VIEW).expand(4, -1)
    views = rotated_crop(images, draws, torch.arange(4))
    assert not torch.allclose(views[0], images[0], atol=0.1)
    torch.testing.assert_close(views, torch.stack([views[0].rot90(turns, (1, 2)) for turns in range(4)]))


@pytest.mark.parametrize("quarter_turns", [1, -1, 2])
def test_a_turn_is_anticlockwise_about_the_middle(quarter_turns):
    images = torch.rand(2, 3, 8, 8)
    turned = warp(images, torch.full((2,), quarter_turns * torch.pi / 2), torch.zeros(2))
    torch.testing.assert_close(turned, images.rot90(quarter_turns, (2, 3)), atol=1e-5, rtol=0)


def test_a_shear_slides_each_line_by_its_distance_from_the_middle():
    upright = torch.zeros(1, 1, 5, 5).index_fill(3, torch.tensor(2), 1)
    torch.testing.assert_close(warp(upright, torch.zeros(1), torch.ones(1))[0, 0], torch.eye(5).flip(1))


def test_turns_fill_their_range_and_leave_the_other_draws_alone():
    settings = AugmentSettings(crop_area=1, flip=0, jitter=0, greyscale=0, rotate=30)
    ramp = torch.linspace(0, 1, 33).expand(2000, 1, 33, 33)
    views = strong_augment(ramp, torch.rand(2000, settings.draws_per_view), settings)[:, 0]
    degrees = torch.atan2(views[:, 12, 16] - views[:, 20, 16], views[:, 16, 20] - views[:, 16, 12]).rad2deg()
    assert degrees.quantile(torch.tensor([0, 0.25, 0.75, 1])).tolist() == pytest.approx([-30, -15, 15, 30], abs=2)
    assert AugmentSettings().draws_per_view == DRAWS_PER_VIEW
