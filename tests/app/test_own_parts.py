"""An encoder, an augmentation and a method from the user's own file."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import corejax
from corejax.app import cli
from corejax.augment import resize
from corejax.errors import CorejaxError
from corejax.models.network import Network
from corejax.models.torch_weights import published_file
from corejax.settings.training import PretrainSettings
from corejax.training import rolling
from corejax.training.pretraining import pretrain_encoder
from examples.byol import BYOL
from tests.samples import ROOT, TINY, python


class Small(nn.Module):
    width: int = 16
    activation: object = nn.relu

    @nn.compact
    def __call__(self, images, train):
        x = self.activation(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(self.width, (4, 4), 4)(images)))
        x = nn.Dropout(0.1, deterministic=not train)(x)
        return x.mean((1, 2)) * self.param("gain", nn.initializers.constant(2), (self.width,))


def noisy(key, images, px):
    views = resize(images, px)
    return views + 0.05 * jax.random.normal(key, views.shape)


OWN = {"arch": Small(), "augmentation": noisy, "method": BYOL, "steps": 50, "batch_size": 16, "input_px": 16}


@pytest.mark.slow
def test_all_three_pretrain_resume_classify_and_predict(run, hole, tmp_path, monkeypatch, capsys):
    def interrupt(logged):
        if logged.step == 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rolling, "EVERY_S", 0)
        corejax.pretrain(run, callback=interrupt, **OWN)
    corejax.pretrain(run, **OWN)
    assert "byol: resuming at step 20" in capsys.readouterr().err
    store, resumed = corejax.load_store(run), corejax.load_encoder(run, Small())
    unbroken = pretrain_encoder(store.patches, store.layout, PretrainSettings(**OWN))
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, unbroken.variables)
    assert resumed.history[-1]["loss"] < resumed.history[0]["loss"] / 2 and resumed.history[-1]["spread"] > 0.1
    online, target = (resumed.variables[part]["backbone"]["gain"] - 2 for part in ("params", "target"))
    assert 0 < np.abs(target).sum() < np.abs(online).sum() / 2 < 8  # both start at the module's own value

    cli.main(["run", str(hole.sections), "--out", str(run)])  # the command line needs none of the code
    assert corejax.embeddings(run).shape == (2400, 16) and corejax.classify(run)["macro_f1"] > 0.3
    assert "--method 'own Byol" in corejax.encoders(run).query("current").options.item()
    with pytest.raises(CorejaxError, match="your own Small"):
        corejax.predict(run, hole.sections, tmp_path / "new")
    with pytest.raises(CorejaxError, match="not the encoder that was trained"):
        corejax.predict(run, hole.sections, tmp_path / "new", arch=Small(activation=nn.tanh))
    corejax.predict(run, hole.sections, tmp_path / "new", arch=Small())
    np.testing.assert_array_equal(corejax.embeddings(tmp_path / "new"), corejax.embeddings(run))
    with pytest.raises(CorejaxError, match="was your own; give it again"):
        corejax.pretrain(run, retrain=True)


@pytest.mark.slow
def test_an_own_encoder_trains_as_a_location_guided_autoencoder(finished):
    store, settings = corejax.load_store(finished), PretrainSettings(method="lga", arch=Small(), **TINY | {"steps": 30})
    history = pretrain_encoder(store.patches, store.layout, settings).history
    assert np.mean([row["reconstruction"] for row in history[-5:]]) < history[0]["reconstruction"] / 2


SOURCE = """
import argparse, functools, jax, flax.linen as nn
from corejax.app.own_parts import describe_part
WIDTH, KEY, args = 8, jax.random.key(0), argparse.Namespace(gain=1, out="a")
def scaled(by): return lambda f: functools.wraps(f)(lambda x: by * f(x) * args.gain + KEY.ndim)
@scaled(3)
def activation(x): return nn.relu(x) if x.ndim in {2, 4} else x
class Mine(nn.Module):
    depth: int
    kernel_init: object = nn.initializers.normal(0.01)
    @nn.compact
    def __call__(self, x, train): return activation(nn.Dense(WIDTH)(x)).mean(1)
described = describe_part(Mine(1))
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("WIDTH,", "# a comment\n\nmean = 1\nWIDTH,", True),
        ('out="a"', 'out="b"', True),
        ("gain=1", "gain=2", False),
        ("scaled(3)", "scaled(4)", False),
        ("normal(0.01)", "normal(1.0)", False),
        ("key(0)", "key(1)", False),
        ("= 8,", "= 9,", False),
        ("nn.relu", "nn.gelu", False),
        ("Mine(1)", "Mine(2)", False),
        ("(x))", "(2 * x))", False),
    ],
)
def test_an_edit_of_the_code_names_another_encoder(old, new, is_same):
    before, after = ({"__name__": __name__} for _ in range(2))
    exec(SOURCE, before), exec(SOURCE.replace(old, new), after)
    assert (before["described"] == after["described"]) == is_same


def test_a_description_is_the_same_in_another_process():
    exec(SOURCE, here := {"__name__": __name__})
    assert python("-c", SOURCE + "print(described)").stdout.strip() == here["described"]


@pytest.mark.slow
@pytest.mark.thorough
def test_the_example_runs_as_its_docstring_says(hole, tmp_path):
    try:
        published_file(Network("resnet18", 32))
    except CorejaxError:
        pytest.skip("needs a download")
    corejax.run(hole.sections, hole.labels, tmp_path, patch_mm=20, patch_px=16, **TINY)
    done = python(ROOT / "examples" / "byol.py", tmp_path, hole.labels)
    assert "byol-" in done.stdout.splitlines()[1], done.stdout + done.stderr  # it beats the run's other encoder


class Layers(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, x, *, train):
        return nn.Sequential([nn.Dense(width) for width in self.widths])(x.mean(1)).mean(1)


@pytest.mark.slow
def test_a_sweep_over_a_global_trains_with_each_value(finished):
    store, level = corejax.load_store(finished), {}

    def augment(key, images, px):
        return resize(images, px) + level["noise"] * jax.random.normal(key, images.shape)

    losses, settings = [], PretrainSettings(arch=Layers([4, 8]), augmentation=augment, **TINY)
    for level["noise"] in (0.0, 5.0, 0.0):
        losses.append(pretrain_encoder(store.patches, store.layout, settings).history[0]["loss"])
    assert losses[0] == losses[2] != losses[1]
