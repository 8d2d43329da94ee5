import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, rel_entr

from corejax import hardware
from corejax.losses import affinity_kl, clustering_kl, nt_xent
from tests.samples import python


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def nt_xent_64(z, temperature):
    views = z.reshape(-1, z.shape[-1])
    similarity = (1 - cdist(views, views, "cosine")) / temperature
    terms = [logsumexp(np.delete(row, i)) - row[(i + z.shape[1]) % len(views)] for i, row in enumerate(similarity)]
    return np.mean(terms)


def affinity_64(latents, positions, d_max, kernel):
    others = ~np.eye(len(latents), dtype=bool)
    apart = cdist(positions, positions, "sqeuclidean")[others]
    log_p = -np.log1p(np.minimum(apart, d_max**2)) if kernel == "student" else -apart / (2 * d_max**2)
    q = 1 / (1 + cdist(latents, latents, "sqeuclidean")[others])
    return rel_entr(np.exp(log_p - logsumexp(log_p)), q / q.sum()).sum()


def assert_matches(function, reference, x):
    """The value, and the gradient along itself and two random directions, against float64 differences."""
    value, gradient = jax.value_and_grad(function)(x)
    x, gradient = x.astype(float), np.asarray(gradient, float)
    assert value == pytest.approx(reference(x), rel=2e-5)
    for direction in (gradient, normal(*x.shape, seed=1).astype(float), normal(*x.shape, seed=2).astype(float)):
        direction = direction / np.linalg.norm(direction)
        slope = (reference(x + 1e-4 * direction) - reference(x - 1e-4 * direction)) / 2e-4
        assert (gradient * direction).sum() == pytest.approx(slope, abs=2e-5 * np.linalg.norm(gradient))


@pytest.mark.parametrize(
    ("pairs", "temperature"), [(2, 0.5), (37, 0.1), (37, 0.01), (777, 0.1), (777, 0.01), (37, 0.017)]
)
def test_nt_xent_matches_float64(pairs, temperature):
    assert_matches(
        lambda z: nt_xent(z[0], z[1], temperature), lambda z: nt_xent_64(z, temperature), normal(2, pairs, 8)
    )


@pytest.mark.parametrize("temperature", [0.01, 0.2])
def test_nt_xent_has_a_gradient_in_its_temperature_and_a_forward_derivative(temperature):
    z = normal(2, 20, 8)
    slope = (nt_xent_64(z, temperature + 1e-6) - nt_xent_64(z, temperature - 1e-6)) / 2e-6
    for derivative in (jax.grad, jax.jacfwd):
        assert derivative(lambda t: nt_xent(z[0], z[1], t))(temperature) == pytest.approx(slope, rel=1e-3)


def test_nt_xent_of_identical_embeddings_is_the_log_of_the_rivals():
    assert nt_xent(jnp.ones((6, 4)), jnp.ones((6, 4))) == pytest.approx(np.log(11), rel=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("pairs", [8, 777])
def test_nt_xent_stays_finite(dtype, pairs):
    z = jnp.asarray(normal(pairs, 16) * 300, dtype).at[0].set(0)
    value, gradient = jax.value_and_grad(lambda z: nt_xent(z, z, 0.01))(z)
    assert value.dtype == jnp.float32 and np.isfinite(value) and np.isfinite(gradient.astype(float)).all()


@pytest.mark.parametrize("kernel", ["student", "gaussian"])
@pytest.mark.parametrize(
    ("count", "spread", "depth"), [(21, 1, 0), (21, 1, 300_000), (21, 500, 0), (1101, 3, 0), (1601, 500, 0)]
)
def test_affinity_matches_float64(kernel, count, spread, depth):
    positions = normal(count, 3, seed=5) * spread + np.float32(depth)
    assert_matches(
        lambda h: affinity_kl(h, positions, 1.5, kernel=kernel),
        lambda h: affinity_64(h, positions.astype(float), 1.5, kernel),
        normal(count, 4) + 50,
    )


@pytest.mark.parametrize("loss", [nt_xent, lambda a, b: affinity_kl(a, b, 50_000, kernel="gaussian")])
def test_losses_stay_float32_in_64_bit_mode_and_do_not_hide_a_nan(loss):
    a, b = normal(2, 9, 3)
    with jax.enable_x64():
        value, gradient = jax.value_and_grad(loss)(a, b)
    assert value.dtype == gradient.dtype == np.float32 and np.isfinite(gradient).all()
    a[3, 1] = np.nan
    assert np.isnan(loss(a, b))


def assert_bfloat16_is_within_the_stated_error(loss, x):
    """Against the float32 form on the same inputs, which is tested against float64 above."""
    x, both = jnp.asarray(x, jnp.bfloat16), jax.jit(jax.value_and_grad(loss))
    products = [line for line in both.lower(x).as_text().splitlines() if "dot_general" in line]
    assert products and all(re.search(r"xbf16>, tensor<\S+xbf16>\) -> tensor<\S+xf32>", line) for line in products)
    (value, gradient), (exact, exact_gradient) = both(x), both(x.astype(jnp.float32))
    assert abs(value - exact) < 1e-3 * exact
    assert np.linalg.norm(gradient - exact_gradient) < 0.01 * np.linalg.norm(exact_gradient)


@pytest.mark.parametrize(
    ("pairs", "temperature", "noise", "accelerated"),
    [
        (20, 0.5, 1, False),
        (800, 0.1, 0.5, False),
        (257, 0.1, 1, True),
        (256, 0.05, 0.05, True),
        (258, 0.1, 0.05, False),
    ],
)
def test_nt_xent_in_bfloat16_however_well_the_pairs_agree(monkeypatch, pairs, temperature, noise, accelerated):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: accelerated)
    z = normal(pairs, 128, seed=1) + noise * normal(2, pairs, 128)
    assert_bfloat16_is_within_the_stated_error(lambda z: nt_xent(z[0], z[1], temperature), z)


@pytest.mark.parametrize(("count", "scale", "accelerated"), [(40, 1, False), (1600, 30, False), (42, 30, True)])
def test_affinity_in_bfloat16_however_far_the_latents_spread(monkeypatch, count, scale, accelerated):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: accelerated)
    latents = scale * (normal(count // 2, 16, seed=1).repeat(2, axis=0) + 0.5) + normal(count, 16)
    positions = 20 * normal(count // 2, 3).repeat(2, axis=0) + normal(count, 3)
    assert_bfloat16_is_within_the_stated_error(lambda h: affinity_kl(h, positions, 1.5, kernel="gaussian"), latents)


def test_nt_xent_of_one_pair_is_zero():
    value, gradient = jax.value_and_grad(nt_xent)(normal(1, 4), normal(1, 4, seed=1))
    assert value == 0 and not gradient.any()


def test_clustering_matches_float64():
    latents, centres = normal(30, 4), normal(5, 4, seed=1)

    def assignments(h):
        q = 1 / (1 + cdist(h, centres, "sqeuclidean"))
        return q / q.sum(1, keepdims=True)

    target = assignments(latents) ** 2 / assignments(latents).sum(0)
    target /= target.sum(1, keepdims=True)
    assert_matches(
        lambda h: clustering_kl(h, centres), lambda h: rel_entr(target, assignments(h)).sum(1).mean(), latents
    )


@pytest.mark.parametrize("loss", [nt_xent, lambda a, b: affinity_kl(a, b[:, :3], 1.5, kernel="gaussian")])
def test_memory_is_linear(loss):
    z = jax.ShapeDtypeStruct((32_768, 128), jnp.float32)
    assert jax.jit(jax.grad(loss)).lower(z, z).compile().memory_analysis().temp_size_in_bytes < 2**29


@pytest.mark.slow
def test_losses_and_training_agree_on_one_and_four_devices():
    done = python("-m", "tests.losses.on_four_devices", devices=4)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["nt_xent", "cold", "sparse", "student", "gaussian", "clustering", "step"]
