"""`corejax pretrain`."""

from pathlib import Path
from typing import Any

from corejax import hardware, hosts
from corejax.app.choices import Choices
from corejax.app.device_defaults import following_device
from corejax.app.folder import Run
from corejax.app.initial_weights import init_fingerprint, init_network
from corejax.app.provenance import described, versions
from corejax.app.runner import Stage
from corejax.app.stages.embed import discard_embeddings, embed
from corejax.app.watching import Watchers
from corejax.io.files import fingerprint, read_json, reading, safe_file_names, write_json
from corejax.progress import say
from corejax.settings.training import PretrainSettings
from corejax.training import checkpoints
from corejax.training.methods import method_for
from corejax.training.pretraining import network_for, pretrain_encoder, settings_for
from corejax.training.trained import Trained, check_embeddings, initial_variables, load_or_train

TRAINING = "training.json"  # beside an encoder: its settings, and the store that it was trained on


def trainings(run: Run) -> dict[str, dict[str, Any]]:
    """The notes of every encoder that the run has begun to train, by its folder's name."""
    found = {}
    for path in sorted(run.path.glob(f"encoders/*/{TRAINING}")):
        with reading(path, "copy it again, or delete its folder"):
            notes = read_json(path)
            found[path.parent.name] = notes | {name: notes[name] for name in ("recipe", "store", "sources", "settings")}
    return found


def _training_to_reuse(run: Run, recipe: str) -> dict[str, Any] | None:
    """The present encoder's, if it has this recipe; or else the one that saw most of the present store."""
    same = {name: notes for name, notes in trainings(run).items() if notes["recipe"] == recipe}
    if run.record("pretrain") and (present := run.weights("pretrain").parent.name) in same:
        return same[present]  # it stays through edits of a few sections
    fitting = [notes for notes in same.values() if notes["store"] == run.store.head(notes["sources"]).fingerprint]
    return max(fitting, key=lambda notes: notes["sources"], default=None)


def _kept_encoder(run: Run) -> Path | None:
    if not (run.record("pretrain") and hosts.on_first(lambda: checkpoints.exists(run.weights("pretrain")))):
        return None
    checkpoints.load(run.weights("pretrain"))  # names it if it is damaged
    say("pretrain: keeping the run's encoder")
    embed(run)
    return run.weights("pretrain").parent


def pretrain_stage(run: Run, choices: Choices, retrain: bool, watchers: Watchers) -> Path:
    """Train the encoder that the options name, unless it is saved, and embed the patches. Returns its folder."""
    hardware.prepare()
    store, stage, previous = run.shared_store(), Stage(run, "pretrain", choices), run.record("pretrain")
    if not (choices or retrain or run.recall("predicts")) and (kept := _kept_encoder(run)):
        return kept
    settings = settings_for(stage.settings(PretrainSettings), store.layout)
    start, network = init_fingerprint(settings.init), network_for(settings, store.patch_px)
    arch = None if isinstance(settings.arch, str) else settings.arch
    settings, most_steps = following_device(run, settings, "batch_size" in stage.options)
    values = described(settings.saved_values())
    recipe = fingerprint(values | {"init": start})
    reused = None if retrain else hosts.on_first(lambda: _training_to_reuse(run, recipe))
    notes = reused or {"recipe": recipe, "store": store.fingerprint, "sources": len(store.sources)}
    is_current = stage.is_current(recipe, notes["store"])
    name = f"encoders/{safe_file_names([method_for(settings).name])[0]}-{stage.key}"
    encoder = run.path / name
    is_saved = hosts.on_first(lambda: checkpoints.exists(encoder / "weights"))

    def train(checkpoint_folder: Path) -> Trained:
        variables = initial_variables(network, init_network(settings.init, arch) or settings.init, settings.seed)
        stage.remember()
        hosts.on_first(lambda: write_json(encoder / TRAINING, notes | {"settings": values, "versions": versions()}))
        discard_embeddings(encoder)
        seen = store.head(notes["sources"])
        with watchers.of(encoder.name) as callback:
            trained = pretrain_encoder(
                seen.patches, seen.layout, settings, variables=variables, folder=checkpoint_folder, callback=callback,
                most_steps=most_steps,
            )  # fmt: skip
        check_embeddings(trained, seen.patches)
        return trained

    load_or_train(encoder / "weights", encoder / "checkpoints", train, arch)
    stage.remember()
    run.remember("predicts", None)  # a folder of predictions has now become a trained run
    if is_saved:
        say("pretrain: up to date")
    if not (is_current and is_saved):
        stage.commit(folder=name, settings=values, recipe=recipe)
    if previous and previous["folder"] != name:
        say(f"pretrain: the earlier encoder is kept in {run.path / previous['folder']}")
    embed(run, arch=arch)
    return encoder
