"""The cache holds ASE's neighbours and the exact labels, in shards that TensorFlow reads."""

import json

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.neighborlist import neighbor_list
from numpy.testing import assert_array_equal

from potflow.data.cache import Cache, build_cache
from potflow.errors import PotflowError
from samples import cache_of, decode_sources, extxyz_text, labelled, molecules, put

SKEWED = [[2.1, 0, 0], [5.9, 1.9, 0], [-3.7, 4.4, 2.3]]


def scattered(cell, pbc=True, spread=3.0):
    positions = np.random.default_rng(0).uniform(-spread, spread, (4, 3))
    return Atoms("HCOH", positions, cell=cell, pbc=pbc)


GEOMETRIES = {
    "lone atom": Atoms("H"),
    "benzene": molecule("C6H6"),
    "far from the origin": Atoms("C6H6", molecule("C6H6").positions + 5000),
    "far apart": Atoms("H3", [[0, 0, 0], [1, 0, 0], [3e4, 3e4, 3e4]]),
    "molecule that outgrows its box": scattered([2, 2, 2], pbc=False),
    "one-atom cell": bulk("Cu"),
    "silicon": bulk("Si"),
    "supercell": bulk("Si", cubic=True) * (3, 1, 1),
    "skewed": scattered(SKEWED),
    "left-handed": scattered(SKEWED[::-1]),
    "unwrapped": scattered(SKEWED, spread=60),
    "slab": fcc111("Pt", (1, 1, 3), vacuum=0.5),
    "slab without a third vector": fcc111("Pt", (1, 1, 3)),
    "upright slab": scattered([[0, 0, 0], [1, 2.5, 0], [0.5, 0, 2.5]], pbc=[0, 1, 1]),
    "slab with a leaning third vector": scattered(SKEWED, pbc=[1, 1, 0], spread=5),
    "slab with a third vector in its plane": scattered(
        [[3, 0, 0], [0, 3, 0], [3, 3, 0]], pbc=[1, 1, 0]
    ),
    "wire": scattered([[0, 0, 0], [1, 2, 1], [0, 0, 0]], pbc=[0, 1, 0]),
}


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr("potflow.data.cache.TASK_ATOMS", 20)
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 20)


def mixed():
    """Every third lacks forces, and the last is a crystal."""
    frames = molecules(60)
    for atoms in frames[::3]:
        del atoms.calc.results["forces"]
    return [*frames, labelled(bulk("Si"), energy=-1e5 / 3, stress=np.arange(6) / 7)]


def everything(cache):
    return cache.read(np.arange(len(cache.atoms)))


@pytest.mark.parametrize("cutoff", [2.7, 6.1])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_pairs_are_those_that_ase_finds(tmp_path, name, cutoff):
    atoms = GEOMETRIES[name]
    records = everything(cache_of([atoms], tmp_path, cutoff))
    ends = records["pairs"].reshape(-1, 2)
    shifts = records["shifts"].reshape(-1, 3) if atoms.pbc.any() else np.zeros((len(ends), 3), int)
    both_ways = np.vstack([np.hstack([ends, shifts]), np.hstack([ends[:, ::-1], -shifts])])
    plain = atoms.copy()
    plain.cell[~atoms.pbc] = 0
    expected = np.column_stack(neighbor_list("ijS", plain, cutoff))
    assert sorted(both_ways.tolist()) == sorted(expected.tolist())


def test_tensorflow_reads_the_shards_and_finds_the_exact_labels(tmp_path, small_tasks):
    import tensorflow as tf

    frames = mixed()
    cache = cache_of(frames, tmp_path, shard_bytes=8000)
    shards = sorted(map(str, cache.folder.glob("*.tfrecord")))
    assert len(shards) > 2
    for row, (record, atoms) in enumerate(
        zip(tf.data.TFRecordDataset(shards), frames, strict=True)
    ):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        values = {name: features[name].bytes_list.value[0] for name in features}
        assert values["id"] == f"a.xyz@{row}".encode()
        assert list(values["numbers"]) == atoms.numbers.tolist()
        assert values["pairs"] == cache.read(np.array([row]))["pairs"].tobytes()
        assert_array_equal(np.frombuffer(values["positions"]), atoms.positions.ravel())
        for label in ("energy", "forces", "stress"):
            expected = np.ravel(atoms.calc.results.get(label, []))
            assert_array_equal(np.frombuffer(values[label]), expected)


def test_any_rows_are_read_in_any_order(tmp_path, small_tasks):
    frames, rows = mixed(), np.array([60, 2, 31, 2, 0])
    records = cache_of(frames, tmp_path, shard_bytes=8000).read(rows)
    assert records["energy"].tolist() == [frames[row].get_potential_energy() for row in rows]
    assert records.has("forces").tolist() == [False, True, True, True, False]
    assert_array_equal(records["stress"], np.arange(6) / 7)


def test_cores_and_shards_change_no_byte(tmp_path, small_tasks):
    def all_bytes(cache):
        return b"".join(path.read_bytes() for path in sorted(cache.folder.glob("*.tfrecord")))

    one = cache_of(mixed(), tmp_path / "one")
    many = cache_of(mixed(), tmp_path / "many", threads=2, shard_bytes=8000)
    assert all_bytes(one) == all_bytes(many)


def test_the_content_hash_follows_labels_and_order_but_not_names(tmp_path):
    frames, rows = molecules(3), np.arange(3)
    cache = cache_of(frames, tmp_path / "a")
    renamed = cache_of(frames[::-1], tmp_path / "b")
    frames[1].calc.results["energy"] += 1e-9
    edited = cache_of(frames, tmp_path / "c")
    assert cache.content_of(rows) == renamed.content_of(rows[::-1])
    assert cache.content_of(rows) not in (edited.content_of(rows), cache.content_of(rows[::-1]))


@pytest.mark.parametrize(
    "name", ["shard-00000.tfrecord", "index.npz", "catalogue.npz", "cache.json"]
)
@pytest.mark.parametrize("damage", ["removed", "emptied", "cut", "changed"])
def test_a_damaged_cache_is_refused_with_the_file_and_a_remedy(tmp_path, name, damage):
    path = cache_of(molecules(20), tmp_path).folder / name
    whole = path.read_bytes()
    half = len(whole) // 2
    path.unlink()
    if damage != "removed":
        changed = whole[:half] + b"\xff" * 40 + whole[half + 40 :]
        path.write_bytes({"emptied": b"", "cut": whole[:half], "changed": changed}[damage])
    with pytest.raises(PotflowError, match=rf"{name}: (missing|damaged).*--forcerun"):
        everything(Cache(path.parent))


def test_a_cache_of_another_version_is_refused(tmp_path):
    path = cache_of(molecules(1), tmp_path).folder / "cache.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 0}))
    with pytest.raises(PotflowError, match="another version"):
        Cache(path.parent)


@pytest.mark.parametrize("lost", ["shard-00001.npz", "shard-*.npz"])
def test_no_cache_is_built_from_structures_that_lost_a_shard(tmp_path, small_tasks, lost):
    decoded = tmp_path / "decoded"
    source = put(tmp_path / "a.xyz", extxyz_text(molecules(30)))
    decode_sources(source, folder=decoded, shard_atoms=30)
    for path in list(decoded.glob(lost)):
        path.unlink()
    with pytest.raises(PotflowError, match="of its 30 structures"):
        build_cache(decoded, 4.0, tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (Atoms("H3", [[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "atoms 1 and 2 are in one place"),
        (Atoms("H2", [[0, 0, 0], [3, 0, 0]], cell=[3, 3, 3], pbc=True), "atoms 0 and 1"),
        (Atoms("H", cell=[0.01, 0.01, 0.01], pbc=True), "Check `units`"),
        (Atoms("H2", [[0, 0, 0], [1e15, 0, 0]], cell=[3, 3, 3], pbc=True), "Check `units`"),
    ],
)
def test_an_impossible_geometry_is_refused_by_its_id(tmp_path, atoms, cause):
    with pytest.raises(PotflowError, match=rf"a\.xyz@1: .*{cause}"):
        cache_of([molecule("H2"), atoms], tmp_path)
