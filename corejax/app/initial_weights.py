"""What the option `init` names: random weights, ImageNet's, a file's, or another run's."""

from pathlib import Path

import flax.linen as nn

from corejax import hosts
from corejax.app.folder import Run
from corejax.errors import CorejaxError
from corejax.io.files import file_fingerprint
from corejax.training.trained import Trained


def _run_in(init: str | None) -> Run | None:
    is_folder = init and init not in ("random", "imagenet") and hosts.on_first(Path(init).is_dir)
    return Run(init, kind=None) if init and is_folder else None


def encoder_stage(run: Run) -> str:
    """The stage that trains the encoder of this kind of run."""
    return "pretrain" if run.manifest["kind"] == "core" else "petro train"


def init_arch(init: str | None) -> str | None:
    """The encoder of the run that `init` names, if it names one."""
    return run.require(encoder_stage(run))["settings"]["arch"] if (run := _run_in(init)) else None


def init_fingerprint(init: str) -> str:
    """Changes whenever the initial weights do."""
    if init in ("random", "imagenet"):
        return init
    if run := _run_in(init):
        return run.require(encoder_stage(run))["key"]
    if not hosts.on_first(Path(init).exists):
        raise CorejaxError(f"`init` {init}: no such file; give imagenet, random, a .safetensors file or a run folder")
    return hosts.on_first(lambda: file_fingerprint(Path(init)))


def init_network(init: str, arch: nn.Module | None = None) -> Trained | None:
    """The network of the run that `init` names, if it names one."""
    return Trained.load(run.weights(encoder_stage(run)), arch) if (run := _run_in(init)) else None
