"""What a file's name says of it, before its content is looked at."""

import re

DOWNLOADS = "downloads"

_PACKED = r"\.(?:bz2|gz|xz|zst)"
_COMPRESSION = re.compile(rf"{_PACKED}$", re.IGNORECASE)
_DATA = re.compile(
    r"\.(xyz|extxyz|npz|traj|tar|tgz|tbz2?|txz|tzst|zip|outcar)$|^outcar([._-][\d._-]*)?$"
    r"|^vasprun.*\.xml$",
    re.IGNORECASE,
)
_LIKELY_DATA = re.compile(
    r"\.(db|h5|hdf5?|data|tfr|castep|xsf|lammpstrj|dump)$|^input\.data|^outcar", re.IGNORECASE
)
_HIDDEN = re.compile(r"(^|/)\.(?!\.?(/|$))")
_NOTE = re.compile(r"readme|licen[cs]e|copying|citation", re.IGNORECASE)
_BACKUP = re.compile(r"(~|\.(bak|backup|old|orig|tmp|part|partial|swp)(-\d+)?)$", re.IGNORECASE)
_CLUTTER = re.compile(
    r"\.(txt|md|rst|pdf|png|jpe?g|svg|html|ya?ml|toml|py|sh|slurm|ipynb|err)$"
    r"|^(thumbs\.db|desktop\.ini|slurm-\d+\.out|vasp\.(out|log))$"
    # What VASP and CP2K need or leave beside their results.
    r"|^(incar|poscar|potcar|kpoints|contcar|xdatcar|wavecar|chg|chgcar|doscar|eigenval|ibzkpt"
    r"|oszicar|pcdat|report|procar|locpot|vaspout\.h5)$|\.(inp|restart|wfn|cube)(\.bak-\d+)?$",
    re.IGNORECASE,
)


def uncompressed(name: str) -> str:
    return _COMPRESSION.sub("", name)


def _last(path: str) -> str:
    return uncompressed(path.rpartition("/")[2])


def promises_data(path: str) -> bool:
    """Whether it is an error if this file of a folder or archive cannot be read."""
    return bool(_DATA.search(_last(path))) and not _is_hidden(path)


def suggests_data(path: str) -> bool:
    """Whether it is an error if this file is empty. With other content, it may be anything."""
    return bool(_LIKELY_DATA.search(_last(path))) and not (is_clutter(path) or is_backup(path))


def is_note(path: str) -> bool:
    """A README, a licence or a hidden file, such as macOS leaves beside every other."""
    return _is_hidden(path) or bool(_NOTE.match(_last(path)) and not promises_data(path))


def is_backup(path: str) -> bool:
    """Read beside its original, it would put each structure in twice."""
    return bool(_BACKUP.search(_last(path)))


def is_clutter(path: str) -> bool:
    """Whether nobody needs telling that this file was not read."""
    return is_note(path) or bool(_CLUTTER.search(_last(path)))


def _is_hidden(path: str) -> bool:
    return bool(_HIDDEN.search(path))
