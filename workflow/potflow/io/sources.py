"""From the config's paths, globs, folders and addresses to files, each with a lasting name."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from potflow.config import Source
from potflow.errors import PotflowError, warn
from potflow.files import digest
from potflow.io import names
from potflow.io.compression import unreadable
from potflow.io.formats import deepmd
from potflow.io.names import DOWNLOADS
from potflow.io.sniffing import companions, is_data

# What the workflow writes in the working directory, which `source: .` must not take for data.
_OWN_FOLDERS = ("results/datasets", "results/runs", "results/receipts")
_OWN_FILE = re.compile(rf"results/summary\.csv|logs/.*\.log|{DOWNLOADS}/[0-9a-f]{{16}}(\.json)?")


@dataclass(frozen=True)
class SourceFile:
    """`name` starts the ids of the file's structures. `source` is the entry that it came from.

    It is `insisted` on if it was named by itself, and is then read even beside a twin.
    """

    path: Path
    name: str
    source: Source | None = None
    insisted: bool = False


def is_list(path: Path) -> bool:
    return not names.is_note(path.name)


def warn_passed_over(files: Sequence[str]) -> None:
    if files:
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        warn(
            f"{files[0]}{others}: not read. In a folder or archive, potflow takes the files of "
            "the formats that it knows, and neither backups nor an archive's links."
        )


def download_name(source: Source) -> str:
    """Named by its checksum, so that a change of mirrors fetches nothing again."""
    return source.sha256[:16] if source.sha256 else digest(source.urls)


def find_files(
    sources: Sequence[Source],
    wanted: Callable[[Path], bool] = is_data,
    passed_over: Callable[[str], None] = lambda name: None,
    earlier: Sequence[SourceFile] = (),
) -> list[SourceFile]:
    """The files of `sources`, each once, sorted by name. `wanted` picks among a folder's files.

    `earlier` files are left out, and their names are not given again.
    """
    found: dict[Path, tuple[Path, Source]] = {}
    named = set()
    for source in sources:
        for path, own in _files_of(source, wanted, passed_over):
            if path.is_symlink() and not path.exists():
                raise PotflowError(f"{path}: a link to nothing. Mend or remove it.")
            first_path, first = found.setdefault(path.resolve(), (path, own))
            found[path.resolve()] = first_path, _agreed(path, first, own)
            if source.path and path == _literal(source.path):
                named.add(first_path)
    for file in earlier:
        found.pop(file.path.resolve(), None)
    ids = _names([path for path, _ in found.values()], {file.name for file in earlier})
    files = [SourceFile(p, ids[p], source, p in named) for p, source in found.values()]
    return sorted(files, key=lambda file: file.name)


def _files_of(
    source: Source, wanted: Callable[[Path], bool], passed_over: Callable[[str], None]
) -> Iterator[tuple[Path, Source]]:
    if source.path is None:
        yield Path(DOWNLOADS, download_name(source)), source
        return
    matched, in_folders = _expand(source.path, wanted, passed_over)
    if source.sha256 and (count := len(matched) + len(in_folders)) > 1:
        raise PotflowError(
            f"{source.path}: one sha256 for {count} files. List each file with its own."
        )
    yield from ((path, source) for path in matched + in_folders)
    unchecked = source.model_copy(update={"sha256": None})
    for path in matched if wanted is is_data else ():
        yield from ((other, unchecked) for other in companions(path))
    for folder in {path.parent for path in in_folders} if wanted is is_data else ():
        yield from ((other, unchecked) for other in deepmd.shared_by_set(folder))


def _agreed(path: Path, first: Source, second: Source) -> Source:
    """Of a file that two entries hold. One may say more of it than the other, but not otherwise."""
    if first is second:
        return first
    said = [s.model_dump(exclude={"path", "urls"}, exclude_defaults=True) for s in (first, second)]
    for key in said[0].keys() & said[1].keys():
        if said[0][key] != said[1][key]:
            raise PotflowError(f"{path}: listed twice, with two {key}. Keep the right one.")
    return first.model_copy(update={key: getattr(second, key) for key in said[1]})


def _literal(pattern: str) -> Path:
    return Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path's raises for an unknown user)


def _matches(pattern: str) -> list[Path]:
    literal = _literal(pattern)
    # A name that exists is taken as it is, even with brackets in it. So are the folders of a glob.
    if literal.exists():
        return [literal]
    root = (
        next(folder for folder in literal.parents if folder.exists()) if literal.name else literal
    )
    rest = str(literal.relative_to(root))
    matches = sorted(root / m for m in glob.glob(rest, root_dir=root, recursive=True))  # noqa: PTH207
    if not matches:
        raise PotflowError(
            f"{pattern}: no such file, and nothing matches it. "
            f"Paths are relative to the working directory, {Path.cwd()}."
        )
    return matches


def _expand(
    pattern: str, wanted: Callable[[Path], bool], passed_over: Callable[[str], None]
) -> tuple[list[Path], list[Path]]:
    """The files that the pattern matches, and those in the folders that it matches."""
    matches = _matches(pattern)
    matched = [path for path in matches if not path.is_dir()]
    in_folders = []
    for folder in (path for path in matches if path.is_dir()):
        skipped = {Path(own).resolve() for own in _OWN_FOLDERS} - {folder.resolve()}
        for path in _walk(folder, skipped):
            if _is_own(path):
                continue
            if wanted(path):
                in_folders.append(path)
            elif _is_missed(path):
                passed_over(str(path))
    # As in `run/*`, which also matches the README, and what the run started from.
    everything = _literal(pattern).name in ("*", "**", "*.*")
    others = [path for path in matched if (everything or _is_aside(path.name)) and not wanted(path)]
    if in_folders or len(others) < len(matched):
        matched = sorted(set(matched) - set(others))
        # `**` matches the folders too, which have told of these.
        for path in others if _literal(pattern).name != "**" else ():
            if not _is_aside(path.name) and _is_missed(path):
                passed_over(str(path))
    if not (matched or in_folders):
        raise PotflowError(
            f"{pattern}: the folder is empty, or holds no file that potflow reads. Check the path."
        )
    return matched, in_folders


def _is_missed(path: Path) -> bool:
    """Whether the user should hear that it was not read."""
    return not names.is_clutter(path.name) and (not path.is_file() or path.stat().st_size > 0)


def _is_aside(name: str) -> bool:
    return names.is_clutter(name) or names.is_backup(name)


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


def _names(paths: Sequence[Path], given: set[str]) -> dict[Path, str]:
    """The path from the working directory or, for a file outside it, its folder and name.

    Neither changes when the project moves or gains files. Only outside files that would share
    a name get more of their folders.
    """
    here = Path.cwd()
    ids: dict[Path, str] = {}
    outside: dict[Path, tuple[str, ...]] = {}
    for path in paths:
        absolute = Path(os.path.normpath(here / path))
        if not absolute.is_relative_to(here) and path.resolve().is_relative_to(here):
            absolute = path.resolve()
        if absolute.is_relative_to(here):
            ids[path] = absolute.relative_to(here).as_posix()
        else:
            outside[path] = absolute.parts
    taken = given | set(ids.values())
    depth = 2
    while outside:
        claims = defaultdict(list)
        for path, parts in outside.items():
            claims[Path(*parts[-depth:]).as_posix()].append(path)
        for name, claimants in claims.items():
            whole = Path(name).is_absolute()
            if whole or (len(claimants) == 1 and name not in taken):
                for path in claimants:
                    ids[path] = name
                    del outside[path]
        depth += 1
    return ids
