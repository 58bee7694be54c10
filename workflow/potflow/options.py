"""The command line's `--key` and `--unit`, which stand for the config's `keys` and `units`."""

import re
from collections.abc import Collection, Sequence

from pydantic import ValidationError

from potflow.config import Keys, Units
from potflow.errors import PotflowError
from potflow.units import unit_size


def keys_of(given: Sequence[str]) -> Keys:
    try:
        return Keys(**_assignments("--key", given, Keys.model_fields))
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise PotflowError(f"--key: {cause}.") from None


def units_of(
    given: Sequence[str], quantities: Collection[str] = tuple(Units.model_fields)
) -> Units:
    names = _assignments("--unit", given, quantities)
    for quantity, name in names.items():
        try:
            unit_size(quantity, name)
        except ValueError as error:
            raise PotflowError(f"--unit {quantity}={name}: {error}.") from None
    return Units(**names)


def in_terms_of_options(message: str) -> str:
    """The readers' remedies are for a config, which a command does not have."""
    message = re.sub(r"`(key|unit)s: \{(\w+): ([^}]+)\}`", r"`--\1 \2=\3`", message)
    message = re.sub(r"`(key|unit)s`", r"`--\1`", message)
    return re.sub(r", or list (`[^`]*`|this id) in `exclude`| under the dataset", "", message)


def _assignments(option: str, given: Sequence[str], known: Collection[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if name.lower() not in known or not value:
            forms = ", ".join(f"{choice}=..." for choice in known)
            raise PotflowError(f"{option} {text}: expected one of {forms}")
        if values.setdefault(name.lower(), value) != value:
            raise PotflowError(f"{option} {text}: `{name}` is given twice. Keep one.")
    return values
