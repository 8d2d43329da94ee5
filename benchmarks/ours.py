"""corejax's side. Each function returns a call that does one timed piece of work, and waits for it."""

import collections
import functools
import shutil
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import corejax
from benchmarks import inputs, rehearsal, rows
from corejax import hardware, losses
from corejax.augment import Augmentation
from corejax.models.network import Network
from corejax.models.weights import random_variables
from corejax.settings import PetroSettings, PretrainSettings

Call = Callable[[], Any]
LOSSES = {"nt_xent": losses.nt_xent, "affinity_kl": functools.partial(losses.affinity_kl, d_max=1.5, kernel="gaussian")}


def prepare() -> None:
    """Called before anything is built."""
    hardware.prepare()
    rehearsal.join()


def settle() -> None:
    """Called once the device is otherwise idle. XLA has already chosen its kernels."""


def device() -> str:
    """The device's name."""
    return jax.devices()[0].device_kind


def device_peak_bytes() -> int:
    """0 on a CPU."""
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def matmul(size: int) -> Call:
    """A square product in the networks' precision."""
    x = jnp.asarray(
        inputs.normal(size, size), jnp.bfloat16 if hardware.prefers_bfloat16_on_cpu() else hardware.compute_dtype()
    )
    return lambda: (x @ x).block_until_ready()


def _loss(name: str, learned: tuple[int, ...], arrays: list[jax.Array], repeats: int) -> Call:
    """The repeats run in one program, as a loss does inside a training. Each has its own copy of the inputs."""
    once = jax.value_and_grad(LOSSES[name], learned)
    function = jax.jit(once if repeats == 1 else lambda *stacks: jax.lax.map(lambda inputs: once(*inputs), stacks))
    arrays = arrays if repeats == 1 else [jnp.stack([x] * repeats) for x in arrays]
    return lambda: jax.block_until_ready(function(*arrays))


def nt_xent(pairs: int, dtype: str, repeats: int) -> Call:
    """The loss and both gradients."""
    return _loss("nt_xent", (0, 1), [jnp.asarray(z, dtype) for z in inputs.normal(2, pairs, rows.PROJECTION)], repeats)


def affinity_kl(pairs: int, dtype: str, repeats: int) -> Call:
    """The loss and its gradient."""
    latents = jnp.asarray(inputs.normal(2 * pairs, rows.LATENT), dtype)
    return _loss("affinity_kl", (0,), [latents, jnp.asarray(inputs.positions(pairs))], repeats)


def trainee(arch: str, px: int, dtype: Any = None) -> Any:
    """A ResNet's classification, or the autoencoder's reconstruction, without augmentation."""
    from corejax.training.objectives import Classification, Reconstruction

    if arch == "alexnet":
        return Reconstruction(Network(arch, px, rows.LATENT, dtype=dtype), Augmentation(dtype=dtype))
    return Classification(Network(arch, px, head=(rows.CLASSES,), dtype=dtype), Augmentation(dtype=dtype))


def step(arch: str, px: int, batch: int, repeats: int) -> Call:
    """Forward, backward and an SGD update."""
    from corejax.training.optimisers import Optimiser
    from corejax.training.step import initial_state, train_steps

    objective, optimiser = trainee(arch, px), Optimiser("sgd", 1e-3)
    state = hardware.put(initial_state(random_variables(objective.network, 0), optimiser), hardware.replicated())
    data = {"images": inputs.images(batch, px), "labels": inputs.labels(batch)}
    data = hardware.put({name: np.stack([x] * repeats) for name, x in data.items()}, hardware.batch_sharding(axis=1))

    def call() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(train_steps(objective, optimiser, state, data, None, 0, 2**30))

    return call


def pretrain(px: int, batch: int, steps: int) -> Call:
    """GeoCLR of every layer with SimCLR's augmentation, from the store: neighbour search, pipeline and loop."""
    from corejax.training.pretraining import network_for, pretrain_encoder

    store = inputs.store(px)
    settings = PretrainSettings(augmentation="simclr", frozen_stages=0, input_px=px, batch_size=batch // 2, steps=steps)
    network = network_for(settings, px)
    variables = random_variables(network, 0)
    return lambda: pretrain_encoder(store.patches, store.layout, settings, variables=variables)


pretrain_batched = pretrain


def _embed(network: Network, patches: int) -> Call:
    from corejax.training import inference

    images = inputs.images(patches, network.input_px)
    variables = hardware.put(random_variables(network, 0), hardware.replicated())
    return lambda: inference.apply(network, variables, images, "embedding")


def embed(px: int, batch: int, patches: int) -> Call:
    """The features of ResNet-18's four stages, for uint8 patches on the host. We choose our own batch size."""
    return _embed(Network("resnet18", px), patches)


def dinov2(px: int, batch: int, patches: int) -> Call:
    """DINOv2's class token, likewise."""
    return _embed(Network("dinov2", px, stages=(12,)), patches)


def _petro(photos: int, batch: int, trains: bool) -> Call:
    from corejax.petro.framing import Crops, Frames
    from corejax.petro.transfer import HIDDEN_UNITS, logits_of, train_on_photos

    files, network = inputs.photos(photos), Network("resnet18", rows.CROP_PX, head=(HIDDEN_UNITS, rows.CLASSES))
    variables, ids, folder = random_variables(network, 0), np.arange(photos), inputs.scratch("petro")
    variables = variables if trains else hardware.put(variables, hardware.replicated())
    settings = PetroSettings(init="random", epochs=rows.PHOTO_EPOCHS, batch_size=batch, accumulate=1)

    def call() -> Any:
        frames = Frames(files, rows.FRAME, balance=True, keep=trains)
        if not trains:
            return logits_of(network, variables, Crops(frames, ids, rows.CROP_PX))
        shutil.rmtree(folder, ignore_errors=True)
        training, validation = (Crops(frames, part, rows.CROP_PX) for part in np.split(ids, [photos * 2 // 3]))
        return train_on_photos(network, variables, training, validation, inputs.labels(photos), settings, folder)

    return call


petro_train, petro_predict = functools.partial(_petro, trains=True), functools.partial(_petro, trains=False)


def petro_features(photos: int) -> Call:
    """DINOv2's features of thin sections, from JPEG files."""
    from corejax.models.architectures import ARCHITECTURES
    from corejax.petro.framing import Frames
    from corejax.training import inference

    files, (width, height) = inputs.photos(photos), rows.WHOLE_FRAME
    network = Network("dinov2", height, width_px=width, stages=ARCHITECTURES["dinov2"].photo_stages)
    variables = hardware.put(random_variables(network, 0), hardware.replicated())
    return lambda: inference.apply(network, variables, Frames(files, rows.WHOLE_FRAME, False, False), "embedding")


def svm(patches: int) -> Call:
    """Each patch's class, by libsvm's votes."""
    from corejax.classifier.svm import Svm

    known, classes, unknown = inputs.features(patches)
    fitted = Svm.fit(known, classes, rows.SVM_GAMMA, rows.SVM_C)
    return lambda: fitted.scores(unknown, by_votes=True).argmax(1)


def pipeline(batch: int) -> Call:
    """GeoCLR's batches of 100 px patches, from a 600 MB store in the page cache, streamed to the device."""
    from corejax.training.feeding import Feed
    from corejax.training.pretraining import batches_for

    store, settings = inputs.store(100, 10), PretrainSettings(batch_size=batch // 2, steps=rows.PIPELINE_STEPS)
    feed = Feed(store.patches, batches_for(settings, store.layout.positions())[0], log_every=1)
    return lambda: collections.deque(feed.dispatches(0), 0)


def ingest(suffix: str, px: int) -> Call:
    """All of `corejax.ingest`, into a new folder: checks, decoding, cutting, and writing through to the disk."""
    table, folder = inputs.scans(suffix)[0], inputs.scratch("ingested")
    return lambda: (corejax.ingest(table, folder, patch_px=px), shutil.rmtree(folder))
