"""What `--init` names: random weights, ImageNet's, a file's, or another run's."""

from pathlib import Path

from corejax.data.files import PathLike, file_fingerprint
from corejax.errors import CorejaxError
from corejax.models import weights
from corejax.models.network import Network, Variables
from corejax.training.trained import Trained
from corejax.workflows.folder import Run


def _trained_record(folder: Path) -> tuple[Run, dict]:
    run = Run(folder, kind=None)
    return run, run.require("pretrain") if run.manifest["kind"] == "core" else run.require("petro train")


def start_arch(init: PathLike | None) -> str | None:
    """The architecture of the run that `init` names, if it names one."""
    is_run = init not in (None, "random", "imagenet") and Path(str(init)).is_dir()
    return _trained_record(Path(str(init)))[1]["settings"]["arch"] if is_run else None


def start_fingerprint(init: str) -> str:
    """Changes whenever the starting weights do."""
    if init in ("random", "imagenet"):
        return init
    if Path(init).is_dir():
        return _trained_record(Path(init))[1]["key"]
    if not Path(init).exists():
        raise CorejaxError(f"--init {init}: no such file; give imagenet, random, a .safetensors file or a run folder")
    return file_fingerprint(Path(init))


def starting_variables(network: Network, init: str, seed: int) -> Variables:
    """The network's variables, with the backbone from `init` and a fresh head."""
    fresh = weights.random_variables(network, seed)
    if init == "random":
        return fresh
    if init == "imagenet" or not Path(init).is_dir():
        if network.arch == "alexnet":
            raise CorejaxError(
                f"--init {init}: an autoencoder starts from random weights or from another run; give one of those"
            )
        return weights.load_safetensors(
            weights.imagenet_file(network.arch) if init == "imagenet" else Path(init), fresh
        )
    run, record = _trained_record(Path(init))
    source = Trained.load(run.inside(record["folder"]) / "weights")
    if source.network.arch != network.arch:
        raise CorejaxError(
            f"--init {init} holds a {source.network.arch}, not a {network.arch}; start from one that fits"
        )
    return weights.transfer(source.variables, fresh)
