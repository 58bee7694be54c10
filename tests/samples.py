"""Small data files for tests, and the shortest way through the data stages."""

import io
import os
import tarfile
from dataclasses import replace
from itertools import combinations, islice
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from potflow.config import Dataset
from potflow.config_file import check_settings
from potflow.data.api import inputs_of, policy_of
from potflow.data.cache import Cache, build_cache
from potflow.data.catalogue import Catalogue
from potflow.data.decode import decode
from potflow.data.shards import read_tables
from potflow.data.table import Table
from potflow.errors import PotflowError
from potflow.structure import Structure

REPOSITORY = Path(__file__).resolve().parents[1]
DEMO = REPOSITORY / "config/demo/qm9-demo.tar.bz2"
LABELS = ("energy", "forces", "stress")

# QM9's molecule 3.
QM9_WATER = """\
3
gdb {index}\t799.58812\t437.90386\t282.94545\t1.8511\t6.31\t-0.2928\t0.0687\t0.3615\t19.0002\t\
0.021375\t-76.404702\t-76.401867\t-76.400922\t-76.422349\t6.002\t
O\t-0.0343604951\t 0.9775395708\t 0.0076015923\t-0.589706
H\t 0.0647664923\t 0.0205721989\t 0.0015346341\t 0.294853
H\t 0.8717903737\t 1.3007924048\t 0.0006931336\t 0.294853
1671.4222\t3803.6305\t3907.698
O\tO\t
InChI=1S/H2O/h1H2\tInChI=1S/H2O/h1H2
"""


def qm9_text(index=3):
    return QM9_WATER.format(index=index)


def reference(name):
    """A file of the published data, which is too large to keep in the repository."""
    path = Path(os.environ.get("POTFLOW_REFERENCE_DATA", REPOSITORY / "../shared/data"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in $POTFLOW_REFERENCE_DATA")
    return path.resolve()


def first_members(archive, count):
    with tarfile.open(archive, "r|bz2") as tar:
        files = (member for member in tar if member.isfile())
        return {member.name: tar.extractfile(member).read() for member in islice(files, count)}


def tar_bytes(members):
    """`members` maps names to text or bytes, or is a list of such pairs."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            data = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def put(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def labelled(atoms, **labels):
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def molecules(count, seed=0, sizes=(2, 9)):
    """Random clusters of H, C and O, with random energies and forces."""
    rng = np.random.default_rng(seed)
    return [
        labelled(
            Atoms(rng.choice([1, 6, 8], size), rng.uniform(0, 5, (size, 3))),
            energy=rng.normal(-100, 10),
            forces=rng.normal(size=(size, 3)),
        )
        for size in rng.integers(*sizes, count)
    ]


def crystals(dress_of):
    """Seven skewed cells of H, C and O: one for each choice of labels, which are random."""
    rng, frames = np.random.default_rng(0), []
    choices = [names for count in (3, 2, 1) for names in combinations(LABELS, count)]
    corners = 1.6 * np.array(list(np.ndindex(2, 2, 2)))
    for number, names in enumerate(choices):
        size = 2 + number % 4
        cell = np.diag([4.0, 4.5, 5.0 * (-1) ** number]) + rng.normal(0, 0.2, (3, 3))
        positions = rng.permutation(corners)[:size] + rng.normal(0, 0.1, (size, 3))
        atoms = Atoms(rng.choice([1, 6, 8], size), positions, cell=cell, pbc=True)
        atoms.info["config_type"] = ("bulk", "hot", "")[number % 3]
        values = {
            "energy": dress_of(atoms) + rng.normal(),
            "forces": rng.normal(size=(size, 3)),
            "stress": rng.normal(0, 0.02, 6),
        }
        frames.append(labelled(atoms, **{name: values[name] for name in names}))
    return frames


def extxyz_text(frames):
    stream = io.StringIO()
    ase.io.write(stream, frames, format="extxyz")
    return stream.getvalue()


def decode_sources(
    *sources, folder="decoded", role="source", threads=1, shard_atoms=10**6, **given
):
    """Decode into `folder`, and return the counts. `given` has a dataset's settings."""
    entries = [source if isinstance(source, dict) else str(source) for source in sources]
    given["exclude"] = list(map(str, given.get("exclude", ())))
    dataset = check_settings(Dataset, {"source": entries, **given}, "the test")
    policy = replace(policy_of(dataset, role), group_key=dataset.split.group_key)
    counts = decode(inputs_of(dataset), policy, Path(folder), threads, shard_atoms)
    policy.exclusions.warn_of_unused()
    return counts


def warnings_in(caplog):
    """Without the notes."""
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def structures_in(folder="decoded"):
    return [structure for table in read_tables(Path(folder)) for structure in table]


def read(*sources, **options):
    decode_sources(*sources, **options)
    return structures_in()


def refusal(*sources, **options):
    """The message with which decoding refuses, after a check that it leaves nothing behind."""
    before = set(Path().iterdir())
    with pytest.raises(PotflowError) as caught:
        decode_sources(*sources, folder="refused", **options)
    assert set(Path().iterdir()) == before
    return str(caught.value)


def as_structure(atoms, name):
    labels = atoms.calc.results if atoms.calc else {"energy": 0.0}
    numbers = atoms.numbers.astype(np.uint8)
    geometry = numbers, atoms.positions, atoms.cell.array, atoms.pbc
    return Structure(name, *geometry, **labels, config_type=atoms.info.get("config_type", ""))


def table_of(frames):
    return Table.of([as_structure(atoms, f"a.xyz@{n}") for n, atoms in enumerate(frames)])


def catalogue_of(frames):
    return Catalogue.of(table_of(frames))


def cache_of(frames, folder, cutoff=4.0, **options):
    """A cache of these very numbers, which a text file would round."""
    table, decoded = table_of(frames), Path(folder, "decoded")
    table.save(decoded / "shard-00000.npz")
    Catalogue.of(table).save(decoded)
    build_cache(decoded, cutoff, Path(folder, "cache"), **options)
    return Cache(Path(folder, "cache"))
