import json

import jax
import numpy as np
import pytest
from PIL import Image

import corejax
from corejax.app import cli
from corejax.errors import CorejaxError
from corejax.training.trained import initial_variables
from tests.samples import noise

torch, torchvision, timm = map(pytest.importorskip, ("torch", "torchvision", "timm"))


def pooled_stages(file, images):
    """The stem's and the four stages' mean features, by torchvision; and the last stage's, by timm."""
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    x = torch.tensor(images).permute(0, 3, 1, 2) / 255
    x = torchvision.transforms.Normalize(json.loads(metadata["mean"]), json.loads(metadata["std"]))(x)
    model = torchvision.models.get_model(metadata["arch"]).eval()
    model.fc = torch.nn.Identity()
    model.load_state_dict(load_file(file))
    with torch.no_grad():
        by_timm = timm.create_model(metadata["arch"], num_classes=0, checkpoint_path=file).eval()(x)
        stages = [model.maxpool(model.relu(model.bn1(model.conv1(x))))]
        for layer in (model.layer1, model.layer2, model.layer3, model.layer4):
            stages.append(layer(stages[-1]))
    return [stage.mean((2, 3)).numpy() for stage in stages], by_timm.numpy()


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())


def test_a_core_runs_encoder_gives_its_embeddings_in_pytorch(finished, tmp_path):
    cli.main(["export", str(finished), "--out", str(tmp_path / "e.safetensors")])
    stages, by_timm = pooled_stages(tmp_path / "e.safetensors", corejax.load_store(finished).patches[:50])
    assert_close(corejax.embeddings(finished)[:50], np.hstack(stages[:4]))
    assert_close(by_timm, stages[4])
    encoder = corejax.load_encoder(finished)
    again = initial_variables(encoder.network, tmp_path / "e.safetensors")
    for part in ("params", "batch_stats"):
        jax.tree.map(np.testing.assert_array_equal, again[part]["backbone"], encoder.variables[part]["backbone"])


@pytest.mark.slow
def test_a_thin_section_runs_encoder_carries_its_own_normalisation(tmp_path):
    for i in range(20):
        (tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(40, 50, i) // np.uint8([1, 2, 4])).save(tmp_path / "photos" / "ab"[i % 2] / f"{i}.png")
    options = {"init": "random", "input_px": 16, "epochs": 1, "batch_size": 4, "accumulate": 2, "colour_balance": False}
    corejax.petro.train(tmp_path / "photos", tmp_path / "run", **options)
    images = np.stack([noise(16, 16, seed) for seed in range(4)])
    stages, _ = pooled_stages(corejax.export(tmp_path / "run", tmp_path / "e.safetensors"), images)
    assert_close(corejax.load_encoder(tmp_path / "run").embed(images), np.hstack(stages))


def test_only_an_earlier_export_is_overwritten(finished, tmp_path):
    for _ in range(2):
        corejax.export(finished, tmp_path / "e.safetensors")
    (tmp_path / "e.safetensors").write_text("mine")
    with pytest.raises(CorejaxError, match="not an earlier export"):
        corejax.export(finished, tmp_path / "e.safetensors")
