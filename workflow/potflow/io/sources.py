"""From the config's paths, globs, folders and addresses to files, each with a lasting name."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from potflow.config import Source
from potflow.errors import PotflowError
from potflow.files import digest

DOWNLOADS = "downloads"

_DATA_NAME = re.compile(r"\.((xyz|extxyz|npz|tar)(\.(bz2|gz|xz))?|tgz|tbz2?|txz)$", re.IGNORECASE)
# What the workflow writes in the working directory, which `source: .` must not take for data.
_OWN_FOLDERS = ("results/datasets", "results/runs", "results/receipts")
_OWN_FILE = re.compile(rf"results/summary\.csv|logs/.*\.log|{DOWNLOADS}/[0-9a-f]{{16}}(\.json)?")
_NOTE_NAME = re.compile(r"(readme|licen[cs]e|copying|citation)", re.IGNORECASE)
_NOT_DATA_NAME = re.compile(r"\.(txt|md|rst|pdf|png|html|ya?ml|py|sh|ipynb)$", re.IGNORECASE)


@dataclass(frozen=True)
class SourceFile:
    """`name` starts the ids of the file's structures. `sha256` is what the config expects."""

    path: Path
    name: str
    sha256: str | None = None
    downloaded: bool = False


def is_data(name: PurePath) -> bool:
    return bool(_DATA_NAME.search(name.name)) and not _is_hidden(name)


def is_list(name: PurePath) -> bool:
    return not _is_hidden(name) and not _NOTE_NAME.match(name.name)


def is_clutter(name: PurePath) -> bool:
    """Whether nobody would expect this member of a folder or archive to be read as data."""
    return not is_list(name) or bool(_NOT_DATA_NAME.search(name.name))


def _is_hidden(name: PurePath) -> bool:
    return any(part.startswith(".") and part != ".." for part in name.parts)


def unreadable(path: Path, error: OSError) -> PotflowError:
    return PotflowError(f"{path}: {error.strerror}. Check the path and its permissions.")


def download_name(source: Source) -> str:
    """Named by its checksum, so that a change of mirrors fetches nothing again."""
    return source.sha256[:16] if source.sha256 else digest(source.urls)


def find_files(
    sources: Sequence[Source],
    wanted: Callable[[PurePath], bool] = is_data,
    passed_over: Callable[[str], None] = lambda name: None,
) -> list[SourceFile]:
    """The files of `sources`, each once, sorted by name. `wanted` picks among a folder's files."""
    found: dict[Path, tuple[Path, Source]] = {}
    for source in sources:
        if source.path is None:
            paths = [Path(DOWNLOADS, download_name(source))]
        else:
            paths = _expand(source.path, wanted, passed_over)
        if source.sha256 and len(paths) > 1:
            raise PotflowError(
                f"{source.path}: one sha256 for {len(paths)} files. List each file with its own."
            )
        for path in paths:
            if path.is_symlink() and not path.exists():
                raise PotflowError(f"{path}: a link to nothing. Mend or remove it.")
            first_path, first = found.setdefault(path.resolve(), (path, source))
            if source.sha256 and first.sha256 not in (None, source.sha256):
                raise PotflowError(f"{path}: listed twice, with two sha256. Keep the right one.")
            if source.sha256:
                found[path.resolve()] = (first_path, source)
    names = _names([path for path, _ in found.values()])
    files = [SourceFile(p, names[p], s.sha256, bool(s.urls)) for p, s in found.values()]
    return sorted(files, key=lambda file: file.name)


def _expand(
    pattern: str, wanted: Callable[[PurePath], bool], passed_over: Callable[[str], None]
) -> list[Path]:
    literal = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path's raises for an unknown user)
    # A name that exists is taken as it is, even with brackets in it.
    matches = [literal]
    if not literal.exists():
        matches = sorted(map(Path, glob.glob(str(literal), recursive=True)))  # noqa: PTH207
    if not matches:
        raise PotflowError(
            f"{pattern}: no such file, and nothing matches it. "
            f"Paths are relative to the working directory, {Path.cwd()}."
        )
    files = []
    for match in matches:
        if not match.is_dir():
            files.append(match)
            continue
        for path in _walk(match, {Path(own).resolve() for own in _OWN_FOLDERS} - {match.resolve()}):
            if wanted(PurePath(path.name)):
                files.append(path)
            elif not (is_clutter(PurePath(path.name)) or _is_own(path)):
                passed_over(str(path))
    if not files:
        raise PotflowError(
            f"{pattern}: the folder holds no file that potflow reads. "
            "Name the files themselves if their suffixes are unusual."
        )
    return files


def _is_own(path: Path) -> bool:
    return bool(_OWN_FILE.fullmatch(os.path.relpath(path)))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Every visible file below `folder`. Links are followed, as data is often linked in."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise unreadable(folder, error) from None
    for path in paths:
        if not path.name.startswith("."):
            yield from _walk(path, visited) if path.is_dir() else [path]


def _names(paths: Sequence[Path]) -> dict[Path, str]:
    """The path from the working directory or, for a file outside it, its folder and name.

    Neither changes when the project moves or gains files. Only outside files that would share
    a name get more of their folders.
    """
    here = Path.cwd()
    names: dict[Path, str] = {}
    outside: dict[Path, tuple[str, ...]] = {}
    for path in paths:
        absolute = Path(os.path.normpath(here / path))
        if not absolute.is_relative_to(here) and path.resolve().is_relative_to(here):
            absolute = path.resolve()
        if absolute.is_relative_to(here):
            names[path] = absolute.relative_to(here).as_posix()
        else:
            outside[path] = absolute.parts
    taken = set(names.values())
    depth = 2
    while outside:
        claims = defaultdict(list)
        for path, parts in outside.items():
            claims[Path(*parts[-depth:]).as_posix()].append(path)
        for name, claimants in claims.items():
            whole = Path(name).is_absolute()
            if whole or (len(claimants) == 1 and name not in taken):
                for path in claimants:
                    names[path] = name
                    del outside[path]
        depth += 1
    return names
