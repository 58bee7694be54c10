"""The options of the commands that read data, which stand for a dataset's settings."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import click
from pydantic import ValidationError

from potflow.config import Dataset, Keys, Units
from potflow.config_file import check_settings
from potflow.errors import PotflowError
from potflow.units import unit_size

Command = TypeVar("Command", bound=Callable[..., Any])

# The readers' remedies are for a config, which a command does not have.
_REWORDINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"`(key|unit)s: \{([^}`]+)\}`": lambda found: "`{}`".format(
        " ".join(f"--{found[1]} {pair.replace(': ', '=')}" for pair in found[2].split(", "))
    ),
    r"`(key|unit)s`": r"`--\1`",
    r"`cell: \[([^\]]+)\]`": lambda found: f"`--cell {found[1].replace(' ', '')}`",
    r"list it with `ignore: energy`": "convert it by itself with `--ignore energy`",
    r"`(cell|ignore): (\w+)`": r"`--\1 \2`",
    r"`on_error: skip`": "`--on-error skip`",
    r"set `check_energy_zeros: false`": "give `--no-check-energy-zeros`",
    r", or list (`[^`]*`|this id) in `exclude`| under the dataset": "",
}


def reading_options(command: Command) -> Command:
    return _with(
        command,
        click.option(
            "--key",
            "keys",
            metavar="LABEL=NAME",
            multiple=True,
            help="The source's name for its energy, forces, stress or virial.",
        ),
        click.option(
            "--unit",
            "units",
            metavar="QUANTITY=UNIT",
            multiple=True,
            help="The unit of energy, length, forces or stress, where the source states none.",
        ),
        click.option(
            "--cell",
            metavar="A,B,C",
            help="For frames without one: 3 lengths in Å, those and 3 angles, 3 vectors, or none.",
        ),
        click.option(
            "--ignore", metavar="LABEL", multiple=True, help="Leave out energy, forces or stress."
        ),
    )


def selecting_options(command: Command) -> Command:
    return _with(
        command,
        click.option(
            "--exclude", metavar="LIST", multiple=True, help="A list of structures to leave out."
        ),
        click.option(
            "--on-error",
            type=click.Choice(["refuse", "skip"], case_sensitive=False),
            help="Whether a bad frame stops the command, as by default, or is dropped and counted.",
        ),
        click.option(
            "--no-check-energy-zeros",
            "check_energy_zeros",
            flag_value=False,
            default=True,
            help="Take files whose energies seem to count from different zeros.",
        ),
    )


def _with(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def dataset_of(
    sources: Sequence[str], keys: Sequence[str], units: Sequence[str], **others: Any
) -> Dataset:
    for source in sources:
        if not source or "://" in source:
            raise PotflowError(f"{source!r}: is no path. Give a file, folder or glob on this disk.")
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in others.items()}
    given |= {"source": list(sources), "keys": keys_of(keys), "units": units_of(units)}
    return check_settings(Dataset, given, "the options")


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
    for pattern, wording in _REWORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message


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
