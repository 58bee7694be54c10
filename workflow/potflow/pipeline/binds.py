"""The folders that a container must be given, for a job's paths to lead where they do outside."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from potflow.errors import PotflowError

# Apptainer mounts each by itself, and a source may be thousands of folders.
_MOST = 32
_MOST_LINKS = 40


class Bind(NamedTuple):
    """`host` has no links in it. `inside` is where the job looks for it."""

    inside: Path
    host: Path

    def __str__(self) -> str:
        return str(self.host) if self.host == self.inside else f"{self.host}:{self.inside}"

    def widened(self) -> "Bind":
        """The folder above, if it shows this one in its place and is not the whole system."""
        above = Bind(self.inside.parent, self.host.parent)
        fits = self.inside.name == self.host.name and all(len(path.parts) > 1 for path in above)
        return above if fits else self


def binds_for(paths: Iterable[Path], project: Path) -> list[Bind]:
    """For files and folders, given that the container has `project`, the working directory."""
    found = {bind for path in set(paths) for bind in _on_the_way(path, project)}
    binds = _outermost(_nameable(bind) for bind in found if not _within(bind.inside, project))
    while len(binds) > _MOST:
        depths = [len(bind.inside.parts) for bind in binds if bind.widened() != bind]
        if not depths:
            break
        deepest = max(depths)
        binds = _outermost(b.widened() if len(b.inside.parts) == deepest else b for b in binds)
    return binds


def links_in(folder: Path, depth: int) -> Iterator[Path]:
    """The links to folders, down to `depth` levels below `folder`."""
    if depth and folder.is_dir() and os.access(folder, os.R_OK):
        for path in filter(Path.is_dir, folder.iterdir()):
            if path.is_symlink():
                yield path
            yield from links_in(path, depth - 1)


def _within(path: Path, folder: Path) -> bool:
    return path.parts[: len(folder.parts)] == folder.parts


def _on_the_way(path: Path, project: Path) -> Iterator[Bind]:
    """Follows `path` as the container will, where a link leads to the text that it holds."""
    here, parts, links = Bind(project, project), deque(path.parts), 0
    while parts and links < _MOST_LINKS:
        part = parts.popleft()
        host = here.host / part
        # Any other link is above the folder that gets bound, and is not seen from inside.
        if host.is_symlink() and (_within(here.inside, project) or (not parts and host.is_file())):
            if len(here.inside.parts) > 1:
                yield here
            parts.extendleft(reversed(host.readlink().parts))
            links += 1
        else:
            here = Bind(Path(os.path.normpath(here.inside / part)), Path(os.path.realpath(host)))
    if here.host.exists():
        # Its real place too, as the site may bind a folder above, with the link in it.
        for bind in (here, Bind(here.host, here.host)):
            # With the folder, as some formats have files beside the one that is named.
            yield bind.widened() if here.host.is_file() else bind


def _nameable(bind: Bind) -> Bind:
    """`--bind` takes a comma or a colon for the end of a path."""
    while set(f"{bind.host}{bind.inside}") & set(",:"):
        if bind.widened() == bind:
            raise PotflowError(
                f"{bind.host}: Apptainer cannot bind a path with a comma or a colon. "
                "Rename the folder, or copy its files into the working directory."
            )
        bind = bind.widened()
    return bind


def _outermost(binds: Iterable[Bind]) -> list[Bind]:
    kept: list[Bind] = []
    for bind in sorted(set(binds)):
        if not (kept and _within(bind.inside, kept[-1].inside)):
            kept.append(bind)
    return kept
