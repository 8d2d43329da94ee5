import dataclasses
import typing

import pytest

import corejax
from corejax.errors import CorejaxError
from corejax.petro.framing import frame_size
from corejax.settings.base import value_type
from corejax.settings.core import ClassifySettings
from corejax.settings.petro import PetroSettings
from corejax.settings.training import FinetuneSettings, PretrainSettings


def test_recipes_give_way_to_options():
    paper = PretrainSettings(recipe="paper", epochs=3)
    assert (paper.epochs, paper.batch_size, paper.input_px, paper.latent_size, paper.init) == (
        3,
        256,
        224,
        128,
        "random",
    )
    lga = PretrainSettings(recipe="paper", method="lga")
    assert (lga.input_px, lga.latent_size, lga.arch) == (227, 16, "alexnet")
    assert PretrainSettings().total_steps(722_157, 128, 1000) == 1000


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": -1},
        {"batch_size": 1},
        {"temperature": 0},
        {"learning_rate": float("nan")},
        {"steps": 1.5},
        {"steps": True},
        {"steps": "5"},
        {"shuffle_positions": "false"},
        {"init": 3},
        {"optimiser": print},
        {"method": "byol"},
        {"method": "ae", "arch": "resnet50"},
        {"method": "lga", "init": "imagenet"},
        {"cluster_weight": 1},
        {"init": "nowhere"},
    ],
)
def test_bad_settings_are_named_before_training(finished, options):
    with pytest.raises(CorejaxError, match=f"`{list(options)[-1]}`"):
        corejax.pretrain(finished, **options)


def test_thin_section_recipes():
    paper = PetroSettings(recipe="paper", arch="resnet50")
    assert (paper.frozen_epochs, paper.patience, paper.batch_size * paper.accumulate) == (5, 10, 64)
    assert frame_size(paper, 1) == (646, 484)
    assert PetroSettings().method == "features" and PetroSettings(epochs=3).method == "finetune"


@pytest.mark.parametrize("stage", ["Ingest", "Pretrain", "Classify", "Finetune", "Log", "Petro"])
def test_the_typed_keywords_are_the_settings(stage):
    fields = dataclasses.fields(getattr(corejax.settings, f"{stage}Settings"))
    keywords = getattr(corejax.settings, f"{stage}Options").__annotations__
    assert {field.name: value_type(field) for field in fields} == {
        name: typing.get_args(kind)[0] for name, kind in keywords.items()
    }


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PretrainSettings, {}),
        (PretrainSettings, {"recipe": "paper", "method": "lga", "epochs": 3}),
        (PretrainSettings, {"arch": "dinov2"}),
        (ClassifySettings, {"recipe": "paper", "context": True}),
        (FinetuneSettings, {"supervised": True}),
        (PetroSettings, {"recipe": "paper", "arch": "resnet50", "five_crop": False}),
    ],
)
def test_settings_come_back_from_their_values_and_know_their_options(kind, options):
    settings = kind(**options)
    assert kind(**dataclasses.asdict(settings)) == settings and settings.as_options() == options


def test_stages_are_frozen_only_from_imagenet_and_saved_settings_come_back():
    default, whole = PretrainSettings(), PretrainSettings(frozen_stages=0)
    assert (default.frozen_stages, default.total_steps(1280, 128, 1000), default.temperature) == (2, 30, 0.3)
    assert (whole.total_steps(1280, 128, 1000), whole.learning_rate, whole.temperature) == (100, 0.01, 0.1)
    others = [{"init": "random"}, {"recipe": "paper", "init": "imagenet"}, {"method": "ae"}, {"arch": "dinov2"}]
    assert not any(PretrainSettings(**options).frozen_stages for options in others)
    assert all(PretrainSettings.from_saved(settings.saved_values()) == settings for settings in (default, whole))
