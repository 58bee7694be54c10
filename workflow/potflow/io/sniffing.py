"""Looks into a file on disk, to tell whether it is data and which files belong with it."""

from pathlib import Path

from potflow.errors import PotflowError
from potflow.io import names
from potflow.io.archives import is_archive
from potflow.io.formats import registry
from potflow.io.member import Scratch, open_member


def is_data(path: Path) -> bool:
    """For a file that was found in a folder."""
    if names.promises_data(path.name):
        return True
    if names.is_note(path.name) or names.is_backup(path.name) or not path.is_file():
        return False
    try:
        with Scratch() as scratch, open_member(path, str(path), scratch) as member:
            if not member.head.strip() and names.suggests_data(path.name):
                return True  # to be refused
            if is_archive(member.head):
                # Documents and model files are zip archives too.
                return not member.head.startswith(b"PK") or "." not in path.name
            return bool(registry.bundle_of(member) or registry.format_of(member))
    except PotflowError:
        return not names.is_clutter(path.name)  # reading it will say what is wrong


def companions(path: Path) -> list[Path]:
    """For a file that was named: those that hold the rest of its frames' values."""
    if not path.is_file():
        return []
    try:
        with Scratch() as scratch, open_member(path, str(path), scratch) as member:
            bundle = registry.bundle_of(member)
            return sorted(bundle[0].companions(member)) if bundle else []
    except PotflowError:
        return []
