import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, optimize

from corejax.augment import AUGMENTATIONS, Augmentation, jitter_colour, resize, rotate
from tests.samples import noise, smooth


@pytest.mark.parametrize(("height", "width", "out_px"), [(100, 100, 96), (24, 24, 32), (30, 45, 14)])
def test_resize_is_antialiased_and_bilinear(height, width, out_px):
    images = np.stack([noise(height, width, seed) for seed in range(2)])
    expected = jax.image.resize(images / 255, (2, out_px, out_px * width // height, 3), "bilinear")
    np.testing.assert_allclose(resize(images, out_px), expected, atol=2e-5)


def test_views_in_bfloat16_are_within_a_grey_level_on_average():
    images = np.stack([noise(24, 24, seed) for seed in range(16)])
    rounded, exact = (
        dataclasses.replace(AUGMENTATIONS["simclr"], dtype=t)(jax.random.key(0), images, 32)
        for t in ("bfloat16", "float32")
    )
    assert np.abs(rounded - exact).mean() < 0.5 / 255 and np.abs(rounded - exact).max() < 4 / 255


def test_flips_give_the_four_mirror_images_of_the_plain_resize():
    image = noise(24, 24)
    views = np.asarray(AUGMENTATIONS["flips"](jax.random.key(0), np.stack([image] * 32), 32))
    plain = np.asarray(resize(image[None], 32))[0]
    mirrors = np.stack([plain, plain[::-1], plain[:, ::-1], plain[::-1, ::-1]])
    errors = np.abs(views[:, None] - mirrors).max((2, 3, 4))
    assert errors.min(1).max() < 1e-2 and set(errors.argmin(1)) == {0, 1, 2, 3}


def test_crops_cover_the_stated_share_of_the_image():
    views = np.asarray(Augmentation(min_area=0.5)(jax.random.key(0), np.stack([smooth(64, 64)] * 200), 64))
    area = np.ptp(views[..., 0], axis=(1, 2)) * np.ptp(views[..., 1], axis=(1, 2))
    assert 0.48 < area.min() < 0.55 and 0.95 < area.max() <= 1.01


def test_grey_is_luma_and_no_jitter_changes_nothing():
    images = noise(8, 8)[None] / np.float32(255)
    np.testing.assert_allclose(jitter_colour(jax.random.key(0), images, 0, 0), images, atol=2e-3)
    luma = np.repeat((images @ [0.299, 0.587, 0.114])[..., None], 3, -1)
    np.testing.assert_allclose(jitter_colour(jax.random.key(0), images, 0, 1), luma, atol=2e-3)


def test_rotation_by_a_right_angle():
    image = noise(9, 9)
    np.testing.assert_array_equal(rotate(jnp.asarray(image[None]), jnp.array([90.0]))[0], np.rot90(image))


def test_half_the_views_get_a_gaussian_blur_of_simclrs_sigmas():
    image = np.zeros((112, 112, 3), np.uint8)
    image[56, 56] = 255
    views = np.asarray(Augmentation(blur_p=0.5)(jax.random.key(0), np.stack([image] * 200), 112))[:, 46:67, 46:67, 0]

    def blurred(sigma_px):
        return ndimage.gaussian_filter(image[46:67, 46:67, 0] / 255, sigma_px, truncate=8)

    sigmas = []
    for view in views[views[:, 10, 10] < 0.999]:
        sigmas.append(
            optimize.brentq(lambda sigma_px, peak: blurred(sigma_px)[10, 10] - peak, 0.05, 3, (view[10, 10],))
        )
        np.testing.assert_allclose(view, blurred(sigmas[-1]), atol=1e-4)
    assert 60 < len(sigmas) < 105  # of about 100, those under 0.24 px leave the peak as it was
    assert min(sigmas) < 0.3 and 0.95 < max(sigmas) <= 1.001  # 2 px at 224 px
