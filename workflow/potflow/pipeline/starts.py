"""The models that runs start from."""

from pathlib import Path

from potflow.config import Config, Model, Run
from potflow.config.starts import ancestry
from potflow.errors import PotflowError
from potflow.files import digest, sha256_of
from potflow.models.folder import read_description


def model_digest(folder: Path) -> str:
    files = [folder / "model.json", folder / "weights.npz"]
    for path in (path for path in files if not path.is_file()):
        raise PotflowError(f"{path}: missing. Copy the model's folder again, whole.")
    return digest([sha256_of(path) for path in files])


def settle_networks(config: Config) -> dict[str, str]:
    """Give each run the network of its start. Returns the digest of each folder that is named."""
    digests = {}
    for name, run in config.runs.items():
        first = config.runs[oldest := ancestry(config.runs, name)[-1]]
        network = first.model
        if start := first.start_from:
            assert start.model
            network = _network_in(start.folder, oldest, config)
            digests[start.model] = model_digest(start.folder)
        if run.start_from:
            _check_stated(run, network, name)
            run.model = network
            run.suit_training_to_network()
    return digests


def _network_in(folder: Path, name: str, config: Config) -> Model:
    if not folder.exists():
        others = ", ".join(other for other in config.runs if other != name)
        raise PotflowError(
            f"runs.{name}.start_from: there is no run or folder `{folder}`. Give a `model` folder"
            + (f", or one of: {others}." if others else ".")
        )
    return read_description(folder).settings


def _check_stated(run: Run, network: Model, name: str) -> None:
    given = run.model
    for key in Model.model_fields:
        if key in run.stated_network and getattr(given, key) != getattr(network, key):
            raise PotflowError(
                f"runs.{name}.model: has `{key}: {getattr(given, key)}`, but the model that it "
                f"starts from has {getattr(network, key)}. Remove `model`, as the start sets it."
            )
