"""`corejax pretrain`."""

import dataclasses
from pathlib import Path
from typing import Any

from corejax import hardware
from corejax.data.files import PathLike, fingerprint, read_json, write_json
from corejax.data.store import Store
from corejax.progress import say
from corejax.settings import PretrainSettings
from corejax.training import checkpoints, loop
from corejax.training.pretraining import network_for, pretrain_network
from corejax.workflows.defaults import following_device
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import Run, writing
from corejax.workflows.starts import start_fingerprint, starting_variables


def _earlier_training(run: Run, store: Store, recipe: str) -> dict[str, Any] | None:
    """The fullest training with these settings on this store, or on the store before it grew."""
    found = [read_json(path) for path in sorted(run.path.glob("encoders/*/training.json"))]
    fitting = [t for t in found if t["recipe"] == recipe and t["store"] == store.head(t["sources"]).fingerprint]
    return max(fitting, key=lambda training: training["sources"], default=None)


def pretrain(folder: PathLike, *, retrain: bool = False, **options: Any) -> Path:
    """Train an encoder on the run's patches, without labels, and embed them. Returns the encoder's folder.

    An interrupted training resumes. Encoders trained with other settings are kept, and asking for those
    settings again brings them back without training.

    Args:
        folder: a run that has been through `ingest`.
        retrain: train anew if sections were added or mended since the encoder was trained.
        options: fields of `corejax.settings.PretrainSettings`.
    """
    settings = PretrainSettings.build(**options)
    hardware.prepare()
    with writing(folder) as run:
        run.remember("predicts", None)  # from here on, it has its own training
        store, previous, start = run.store(), run.stage("pretrain"), start_fingerprint(settings.init)
        settings, most_steps = following_device(run, settings, options)
        recipe = fingerprint(dataclasses.asdict(settings) | {"init": start})
        training = {"recipe": recipe, "store": store.fingerprint, "sources": len(store.sources)}
        training = training if retrain else _earlier_training(run, store, recipe) or training
        key = fingerprint(recipe, training["store"])
        if previous and previous["recipe"] == recipe and not retrain and run.inside(previous["folder"]).exists():
            key = previous["key"]  # some sections may have been mended since
        name = f"encoders/{settings.method}-{key}"
        encoder, request = run.path / name, {"settings": dataclasses.asdict(settings), "recipe": recipe}
        if checkpoints.exists(encoder / "weights"):
            say("pretrain: up to date")
        else:
            seen = store.head(int(training["sources"]))  # type: ignore[call-overload]
            network = network_for(settings, store.patch_px)
            variables = starting_variables(network, settings.init, settings.seed)
            run.remember("pretrain", request["settings"])
            write_json(encoder / "training.json", training | request)
            positions = seen.layout.positions(settings.depth_weight)
            trained = pretrain_network(
                network, variables, seen.patches, positions, settings, encoder / "checkpoints", most_steps
            )
            trained.save(encoder / "weights")
        loop.discard(encoder / "checkpoints")
        run.remember("pretrain", request["settings"])
        if not run.is_current("pretrain", key):
            with run.redoing("pretrain", key, [], folder=name, **request):
                if previous:
                    say(f"pretrain: the earlier encoder is kept in {run.path / previous['folder']}")
        current_embeddings(run)
    return encoder
