"""An accelerator's code paths, run on the CPU."""

import itertools
import json
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import corejax
from corejax import hardware
from corejax.app.device_defaults import following_device
from corejax.app.folder import Run
from corejax.data.pipelines import pair_batches
from corejax.models.weights import random_variables
from corejax.petro import framing
from corejax.petro.transfer import update_shape
from corejax.settings import FinetuneSettings, PetroSettings, PretrainSettings
from corejax.training import checkpoints, loop, rolling, schedule
from corejax.training.objectives import Result
from corejax.training.optimisers import Optimiser
from corejax.training.pretraining import network_for, objective_for
from corejax.training.step import initial_state, train_steps
from corejax.training.trained import Trained
from tests.samples import noise, smooth

STORE = np.stack([noise(4, 4, seed) for seed in range(50)])
STEPS = 203  # logged every 4, so that the last dispatch is short


def pretend(monkeypatch, devices=1, memory_bytes=2**30):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: True)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: memory_bytes)
    monkeypatch.setattr(jax, "device_count", lambda: devices)


def mean_colour(variables, batch, key):
    """An objective that depends on each step's images, positions and key."""
    target = batch["images"].mean((0, 1, 2, 3)) + batch["positions"].mean() + jax.random.normal(key, (3,))
    return Result(((variables["params"]["colour"] - target) ** 2).sum(), {}, {})


def train(monkeypatch, steps=STEPS, **options):
    """The result, and for each dispatch its number of steps and whether the store was resident."""
    dispatches = []

    def watched(objective, optimiser, state, batches, store, *rest):
        dispatches.append((len(batches["positions"]), store is not None))
        return train_steps(objective, optimiser, state, batches, store, *rest)

    watched.lower = train_steps.lower
    monkeypatch.setattr(loop, "train_steps", watched)
    variables = {"params": {"colour": np.zeros(3, np.float32)}, "batch_stats": {}}
    batches = pair_batches(np.arange(50.0)[:, None], None, 4, steps, 0)
    optimiser = Optimiser("sgd", 0.01)
    return loop.train(mean_colour, optimiser, variables, STORE, batches, seed=0, **options), dispatches


@pytest.mark.parametrize(
    ("memory_bytes", "is_resident"),
    [(2**30, True), (STORE.nbytes * 1.2, False), (100, False)],
    ids=["room", "no room beside a step", "no room"],
)
def test_many_steps_in_a_dispatch_equal_single_steps(monkeypatch, memory_bytes, is_resident):
    expected, dispatches = train(monkeypatch)
    assert dispatches == [(1, False)] * STEPS
    pretend(monkeypatch, memory_bytes=memory_bytes)
    result, dispatches = train(monkeypatch)
    assert dispatches == [(4, is_resident)] * 51
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), result, expected)


def test_a_store_is_streamed_to_a_training_that_reads_only_part_of_it(monkeypatch):
    pretend(monkeypatch)
    assert train(monkeypatch, steps=6)[1] == [(1, False)] * 6


def stop_after_saving(monkeypatch, step, **options):
    real = rolling.RollingCheckpoint.save

    def save(self, saved_step, *arguments):
        if saved_step == step:
            real(self, saved_step, *arguments)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rolling, "EVERY_S", 0)
        patch.setattr(rolling.RollingCheckpoint, "save", save)
        train(patch, **options)


def test_a_resume_near_the_end_runs_the_same_program_to_the_same_result(monkeypatch, tmp_path):
    pretend(monkeypatch)
    stop_after_saving(monkeypatch, 200, folder=tmp_path)
    result, dispatches = train(monkeypatch, folder=tmp_path)
    assert dispatches == [(4, True)]
    jax.tree.map(np.testing.assert_array_equal, result, train(monkeypatch)[0])


def test_a_resume_with_epochs_of_another_length_still_validates_each(monkeypatch, tmp_path):
    pretend(monkeypatch)
    improving = itertools.count(0, -1)

    def every(steps):
        return {
            "steps": 80,
            "early_stopping": loop.EarlyStopping(lambda _: {"validation_loss": next(improving)}, steps, 1),
        }

    stop_after_saving(monkeypatch, 25, folder=tmp_path, **every(25))
    variables, history = train(monkeypatch, folder=tmp_path, **every(13))[0]
    assert [row["step"] for row in history] == [25, 26, 39, 52, 65, 78, 80]
    np.testing.assert_allclose(variables["params"]["colour"], train(monkeypatch, 80)[0][0]["params"]["colour"], 1e-5)


def test_a_failed_checkpoint_stops_the_training(monkeypatch, tmp_path):
    monkeypatch.setattr(rolling, "EVERY_S", 0)
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        train(monkeypatch, folder=tmp_path / "file")


def test_training_goes_on_while_a_checkpoint_is_written(monkeypatch, tmp_path):
    last_row, save = threading.Event(), checkpoints.save_step
    monkeypatch.setattr(rolling.RollingCheckpoint, "is_due", lambda _, due=iter([True]): next(due, False))  # noqa: B008
    monkeypatch.setattr(checkpoints, "save_step", lambda *arguments: last_row.wait(60) and save(*arguments))
    train(monkeypatch, folder=tmp_path, callback=lambda logged: logged.step == STEPS and last_row.set())
    assert checkpoints.latest_step(tmp_path) == 4


def step_inputs(dtype):
    settings = PretrainSettings(recipe="paper", input_px=24, augmentation="none")
    network, optimiser = network_for(settings, 16).clone(dtype=dtype), Optimiser("sgd", 0.01)
    images = np.stack([smooth(16, 16) // (1 + i % 3) // 2 + noise(16, 16, i) // 4 + 4 * i for i in range(16)])
    state = initial_state(random_variables(network, 0), optimiser)
    return objective_for(settings, network), optimiser, state, {"images": np.stack([images, images], 1)[None]}


@pytest.mark.slow
def test_a_network_trains_in_bfloat16():
    objective, optimiser, state, batches = step_inputs(jnp.float32)
    first_key = jax.random.fold_in(jax.random.key(0), 0)
    expected = jax.jit(objective)(state.variables, {"images": batches["images"][0]}, first_key)[0].item()
    objective, losses, state = step_inputs(jnp.bfloat16)[0], [], jax.tree.map(jnp.array, state)
    for _ in range(8):
        state, figures = train_steps(objective, optimiser, state, batches, None, 0, 8)
        losses.append(figures["loss"].item())
    assert losses[0] == pytest.approx(expected, rel=0.03) and losses[-1] < losses[0] / 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_as_one_bfloat16_program_without_a_scatter(platform):
    traced = jax.jit(train_steps.function, static_argnums=(0, 1)).trace(*step_inputs(jnp.bfloat16), None, 0, 1)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) > 20 and all(line.endswith("xbf16>") for line in convolutions)
    assert not any(word in text for word in ("callback", "select_and_scatter", "stablehlo.send"))


@pytest.mark.parametrize(
    ("devices", "patches", "expected"), [(1, 722_157, 128), (8, 722_157, 1024), (8, 40_000, 384), (8, 6609, 128)]
)
def test_each_accelerator_gets_128_anchors_if_the_hole_is_long_enough(monkeypatch, devices, patches, expected):
    pretend(monkeypatch, devices)
    assert schedule.default_batch_size(patches) == expected


def chosen(folder, kind=PretrainSettings, **options):
    settings, most_steps = following_device(Run(folder), kind(**options), "batch_size" in options)
    return settings.batch_size, most_steps


def test_a_run_keeps_the_defaults_that_its_first_device_chose(run, monkeypatch):
    with monkeypatch.context() as patch:
        pretend(patch, devices=8)
        patch.setattr(schedule, "_FEWEST_STEPS", 10)
        assert chosen(run) == (1024, 20_000)  # its earlier training gave both values itself
    assert chosen(run) == chosen(run, FinetuneSettings) == (1024, 20_000)
    assert chosen(run, batch_size=128)[0] == 128 and chosen(run, recipe="paper")[0] == 256


def test_a_run_that_trained_without_a_record_keeps_a_cpus_defaults(run, monkeypatch):
    manifest = Run(run).manifest
    del manifest["remembered"]["device_defaults"]
    (run / "run.json").write_text(json.dumps(manifest))
    pretend(monkeypatch, devices=8)
    assert chosen(run) == (128, 1000)


def test_pretraining_takes_its_length_from_the_runs_record(run):
    Run(run).remember("device_defaults", {"batch_size": 8, "most_steps": 6})
    encoder = corejax.pretrain(run, init="random", input_px=16)
    assert Trained.load(encoder / "weights").history[-1]["step"] == 6


@pytest.mark.parametrize("arch", ["resnet18", "resnet50"])
@pytest.mark.parametrize("devices", [1, 2, 8, 32])
def test_an_update_takes_64_photographs_on_any_number_of_devices(monkeypatch, arch, devices):
    pretend(monkeypatch, devices)
    assert np.prod(update_shape(PetroSettings(recipe="paper", arch=arch), 400)) == 64


def test_one_batch_of_photographs_is_decoded_on_several_threads(monkeypatch):
    both = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(framing, "frame", lambda source, *_: (both.wait(), noise(2, 2, source))[1])
    monkeypatch.setattr(framing, "_decoders", lambda pool=framing.ThreadPoolExecutor(2): pool)  # noqa: B008
    np.testing.assert_array_equal(framing.Frames([5, 6], (2, 2), False)[0:2], [noise(2, 2, 5), noise(2, 2, 6)])


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_sigterm_saves_between_two_rows_and_the_resume_is_exact(monkeypatch, tmp_path, is_accelerated):
    if is_accelerated:
        pretend(monkeypatch)

    def terminate(logged):
        if logged.step == 40:
            signal.raise_signal(signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        train(monkeypatch, folder=tmp_path, callback=terminate)
    assert stop.value.code == 143 and checkpoints.latest_step(tmp_path) == (44 if is_accelerated else 41)
    assert signal.getsignal(signal.SIGTERM) == handler
    jax.tree.map(np.testing.assert_array_equal, train(monkeypatch, folder=tmp_path)[0], train(monkeypatch)[0])
