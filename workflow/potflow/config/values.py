"""The kinds of value that settings take, read from what YAML gives."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.+-]*"

_NUMERAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def to_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, list) and value:
        raise ValueError(f"expected a number, not a list. To try each, write `{{sweep: {value}}}`")
    if isinstance(value, str):
        # YAML 1.1 reads 1e-3 and 1e4 as text.
        try:
            return int(value) if value.isdigit() else float(value)
        except ValueError:
            raise ValueError(f"expected a number, not {value!r}") from None
    return value


def to_size(value: Any) -> int | float:
    value = to_number(value)
    if isinstance(value, int | float):
        if value == 0 or (0 < value <= 1 and isinstance(value, float)):
            return value
        if value >= 1 and float(value).is_integer():
            return int(value)
    raise ValueError(f"expected a fraction up to 1.0 or a whole count, not {value!r}")


def _name(value: Any) -> str:
    if isinstance(value, bool | None) or not re.fullmatch(NAME_PATTERN, str(value)):
        raise ValueError(
            f"{value!r} cannot name a folder. Use letters, digits and . _ + -, "
            "start with a letter or digit, and put quotes around yes, no, on, off and null"
        )
    return str(value)


def to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def to_lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def numbers_within(value: Any) -> Any:
    """For settings that have no schema to say where YAML's text, such as 1e-3, is a number."""
    if isinstance(value, dict):
        return {key: numbers_within(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [numbers_within(inner) for inner in value]
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        return float(value) if set(value) & set(".eE") else int(value)
    return value


def check_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http:// or https:// address. Give a local file as a path")
    return value


Number = Annotated[float, BeforeValidator(to_number)]
Count = Annotated[int, BeforeValidator(to_number), Field(gt=0)]
Seed = Annotated[int, BeforeValidator(to_number), Field(ge=0, lt=2**32)]
Size = Annotated[int | float, BeforeValidator(to_size)]
Name = Annotated[str, BeforeValidator(_name)]
Weight = Annotated[Number, Field(ge=0)]
Widths = Annotated[list[Count], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def __eq__(self, other: object) -> bool:
        """By the settings alone, so that a default equals its value written out."""
        return type(other) is type(self) and vars(other) == vars(self)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        if isinstance(given, dict):
            known = cls.model_fields
            return {k: v for k, v in given.items() if v is not None or k not in known}
        return given
