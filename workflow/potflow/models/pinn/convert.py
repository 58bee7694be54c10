"""From a PiNN model folder to a potflow one that predicts the same, in eV and Å."""

from pathlib import Path

from potflow.config import Units
from potflow.data.catalogue import symbols
from potflow.data.dress import stated_dress
from potflow.errors import PotflowError
from potflow.models.folder import Description
from potflow.models.pinn.params import read_params
from potflow.models.pinn.unit import energy_size
from potflow.models.pinn.weights import matched_weights


def import_pinn(folder: Path, model: Path, units: Units) -> Description:
    """Write `model`, which must be new or empty. `units` are those of PiNN's predictions."""
    _check_free(model)
    settings, elements, energies = read_params(folder, units.size("length"))
    size = energies.e_unit * energy_size(folder / "params.yml", energies, units.energy)
    values = [size * (energies.e_dress or {}).get(element, 0.0) for element in elements]
    dress = stated_dress(dict(zip(symbols(elements), values, strict=True)), elements, "given")
    description = Description(settings, dress, size / energies.e_scale)

    # Imported late, so that the refusals above do not wait for TensorFlow.
    from potflow.models.pinn.checkpoint import find_checkpoint, read_variables
    from potflow.models.potential import Potential

    index = find_checkpoint(folder)
    variables = read_variables(index)
    potential = Potential(settings, dress, description.energy_scale)
    shapes = {name: values.shape for name, values in potential.get_weights().items()}
    potential.set_weights(
        matched_weights(index.with_suffix(""), variables, settings, len(elements), shapes)
    )
    potential.save(model.resolve())
    return description


def _check_free(model: Path) -> None:
    # Saving replaces the folder, which would leave a shell that is in it nowhere.
    if model.exists() and (not model.is_dir() or any(model.iterdir()) or model.samefile(".")):
        raise PotflowError(f"{model}: exists already. Name a new folder, or remove this one.")
