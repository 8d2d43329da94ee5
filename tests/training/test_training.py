import jax
import numpy as np
import pytest

import corejax
from corejax import CorejaxError
from corejax.data.neighbours import Neighbours
from corejax.data.pipelines import pair_batches, shuffled_batches
from corejax.models.network import Network
from corejax.models.weights import random_variables
from corejax.settings import PretrainSettings
from corejax.training import loop, rolling
from corejax.training.optimisers import Optimiser
from corejax.training.pretraining import batches_for, network_for, objective_for
from corejax.training.step import initial_state
from corejax.training.trained import Trained, initial_variables
from tests.samples import TINY, ingested, noise


def weights_of(encoder):
    return Trained.load(encoder / "weights")


def assert_equal_trees(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def test_an_epoch_uses_each_anchor_once_and_seeds_share_no_order():
    def epochs(seed):
        return np.concatenate(list(shuffled_batches(30, 4, 15, seed, lambda ids, _: ids))).reshape(2, 30)

    assert (np.sort(epochs(0)) == np.arange(30)).all()
    assert len({tuple(order) for order in [*epochs(0), *epochs(1)]}) == 4


def test_partners_are_neighbours_and_a_lone_patch_pairs_with_itself():
    positions = np.array([[0.0], [1], [2], [50]])
    pairs = np.concatenate([b["ids"] for b in pair_batches(positions, Neighbours.within(positions, 1.5), 4, 30, 0)])
    assert set(map(tuple, pairs)) == {(0, 1), (1, 0), (1, 2), (2, 1), (3, 3)}


@pytest.mark.parametrize(
    ("options", "adjacent"), [({"method": "lga"}, 1), ({"method": "lga", "shuffle_positions": True}, 0)]
)
def test_lga_batches_hold_neighbours_unless_positions_are_shuffled(options, adjacent):
    batch = batches_for(PretrainSettings(**options), np.arange(1000.0)[:, None])[0][0]
    assert (np.abs(np.diff(batch["ids"])) == 1).mean() == pytest.approx(adjacent, abs=0.05)


def break_at(monkeypatch, step, effect):
    """Checkpoint at every step, and apply `effect` to the figures of one."""
    real = loop.train_steps

    def train_steps(*arguments):
        state, figures = real(*arguments)
        return state, effect(figures) if state.step == step else figures

    monkeypatch.setattr(rolling, "EVERY_S", 0)
    monkeypatch.setattr(loop, "train_steps", train_steps)


def interrupt(figures):
    raise KeyboardInterrupt


def test_three_steps_a_kill_and_three_more_equal_six(hole, finished, tmp_path, monkeypatch, capsys, caplog):
    corejax.ingest(hole.sections, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        break_at(patch, 5, interrupt)  # a checkpoint is written once the next step has been dispatched
        corejax.pretrain(tmp_path, **TINY)
    encoder = corejax.pretrain(tmp_path, **TINY)
    assert "resuming at step 3" in capsys.readouterr().err
    assert not caplog.messages  # a library's warning would be printed among ours
    resumed, unbroken = weights_of(encoder), weights_of(finished / "encoders" / encoder.name)
    assert_equal_trees(resumed.variables, unbroken.variables)
    assert resumed.history == unbroken.history


@pytest.mark.parametrize(
    ("figure", "message"), [({"loss": np.array([np.nan])}, "no longer finite"), ({"spread": np.zeros(1)}, "collapsed")]
)
def test_failed_training_says_so_and_keeps_its_last_good_checkpoint(hole, tmp_path, monkeypatch, figure, message):
    corejax.ingest(hole.sections, tmp_path)
    break_at(monkeypatch, 3, lambda figures: figures | figure)
    with pytest.raises(CorejaxError, match=f"step 3: .*{message}.*last good checkpoint"):
        corejax.pretrain(tmp_path, **TINY)
    assert [path.name for path in tmp_path.glob("encoders/*/checkpoints/geoclr/*")] == ["2"]


def test_fewer_patches_than_a_batch_train_and_the_loss_falls(tmp_path):
    ingested(tmp_path, {"image": noise(40, 20), "bottom_m": 0.04})
    options = {"method": "simclr", "batch_size": 256, "steps": 20, "augmentation": "none"}
    history = weights_of(corejax.pretrain(tmp_path / "run", **TINY | options)).history
    assert history[-1]["loss"] < history[0]["loss"] / 2


@pytest.mark.slow
def test_lga_with_clustering_learns_to_reconstruct(run):
    history = weights_of(corejax.pretrain(run, **TINY | {"method": "lga", "steps": 40, "cluster_weight": 0.1})).history
    assert (
        history[-1]["step"] == 40 and {"affinity", "clustering"} <= set(history[-1]) and "clustering" not in history[0]
    )
    assert np.mean([row["reconstruction"] for row in history[-5:]]) < history[0]["reconstruction"] / 2
    assert corejax.embeddings(run).shape == (2400, 16)


def test_another_runs_weights_arrive(finished):
    source = corejax.load_encoder(finished).variables["params"]["backbone"]
    same = initial_variables(Network("resnet18", 16, head=(3,)), corejax.load_encoder(finished), 1)["params"][
        "backbone"
    ]
    assert_equal_trees(same, source)
    larger = initial_variables(Network("resnet18", 64), corejax.load_encoder(finished), 1)["params"]["backbone"][
        "layer4_1"
    ]["conv2"]["kernel"]
    np.testing.assert_array_equal(larger.sum((0, 1)), source["layer4_1"]["conv2"]["kernel"][0, 0])
    with pytest.raises(CorejaxError, match="holds a resnet18"):
        initial_variables(Network("resnet50", 16), corejax.load_encoder(finished), 1)


@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop"])
def test_initial_state_is_optaxs_own(name):
    optimiser, params = Optimiser(name, 0.1, 10, 0.1, 1.0, 2), {"kernel": np.ones((2, 2), np.float32)}
    assert_equal_trees(initial_state({"params": params}, optimiser).optimiser, optimiser.build().init(params))


def test_a_callback_sees_each_row_with_the_variables_of_its_step(run, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    seen = []
    encoder = corejax.pretrain(run, **TINY | {"seed": 3}, callback=seen.append, tensorboard=tmp_path / "curves")
    trained = corejax.load_encoder(run)
    assert [{"step": logged.step} | logged.figures for logged in seen] == trained.history
    assert_equal_trees(seen[-1].variables, trained.variables)
    assert len({float(logged.variables["params"]["head0"]["kernel"].sum()) for logged in seen}) == 6
    curve = events.EventAccumulator(str(tmp_path / "curves" / encoder.name)).Reload().Scalars("geoclr/loss")
    assert [(point.step, point.value) for point in curve] == [(row["step"], row["loss"]) for row in trained.history]


@pytest.mark.parametrize("stages", [0, 2])
def test_frozen_stages_get_no_gradient(stages):
    settings = PretrainSettings(frozen_stages=stages, input_px=16)
    objective = objective_for(settings, network_for(settings, 16))
    variables, batch = random_variables(objective.network, 0), {"images": noise(128, 16).reshape(4, 2, 16, 16, 3)}
    gradient = jax.jit(jax.grad(lambda p: objective(variables | {"params": p}, batch, jax.random.key(0)).loss))
    layers = gradient(variables["params"])["backbone"]
    still = {name for name, layer in layers.items() if not any(x.any() for x in jax.tree.leaves(layer))}
    assert still == ({"conv1", "bn1", "layer1_0", "layer1_1", "layer2_0", "layer2_1"} if stages else set())
