"""PiNN's TFRecords are read without TensorFlow, and no damage to them goes unseen."""

import struct
from codecs import BOM_UTF8

import google_crc32c
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

from potflow.io.labels import Labels
from samples import molecules, put, read, reference, refusal, warnings_in
from spoiling import PACKINGS, alterations, cuts, packed, structures_of, values_or_none

TYPES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9}
STRESS = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]]) / 100


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def framed(data):
    def summed(part):
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return summed(struct.pack("<Q", len(data))) + summed(data)


def example(tensors):
    entries = b""
    for key, value in tensors.items():
        array = np.asarray(value)
        shape = b"".join(field(2, field(1, size)) for size in array.shape)
        tensor = field(1, TYPES[array.dtype.name]) + field(2, shape) + field(4, array.tobytes())
        entries += field(1, field(1, key.encode()) + field(2, field(1, field(1, tensor))))
    return field(1, entries)


def files_of(records):
    spec = {key: {"dtype": np.asarray(value).dtype.name} for key, value in records[0].items()}
    text = yaml.safe_dump({"format": spec, "info": {"n_sample": len(records)}})
    return {"a.yml": text.encode(), "a.tfr": b"".join(framed(example(r)) for r in records)}


def written(records):
    return [put(name, content) for name, content in files_of(records).items()]


def records_of(count=4, seed=0):
    return [
        {
            "elems": atoms.numbers.astype("i4"),
            "coord": atoms.positions.astype("f4"),
            "e_data": atoms.get_potential_energy(),
            "f_data": atoms.get_forces(),
            "cell": (5 + number) * np.eye(3) + np.tri(3),
            "s_data": (1 + number) * STRESS,
        }
        for number, atoms in enumerate(molecules(count, seed, (1, 5)))
    ]


def padded(record):
    own = {key: record[key] for key in ("elems", "coord", "f_data")}
    return record | {k: np.pad(v, [(0, 5 - len(v)), (0, 0)][: v.ndim]) for k, v in own.items()}


def dense(records):
    return {key: np.array([padded(record)[key] for record in records]) for key in records[0]}


def sparse(records):
    atoms = {k: np.concatenate([r[k] for r in records]) for k in ("elems", "coord", "f_data")}
    return dense(records) | atoms | {"ind_1": np.argwhere(dense(records)["elems"])[:, :1]}


def assert_holds(structures, records):
    for own, record in zip(structures, records, strict=True):
        found = own.numbers, own.positions, own.energy, own.forces, own.cell
        np.testing.assert_equal(found, tuple(record.values())[:5])
        assert_allclose(own.stress, record["s_data"].ravel()[[0, 4, 8, 5, 2, 1]])


@pytest.mark.parametrize("how", PACKINGS)
def test_a_dataset_is_read_however_it_is_packed(how):
    files = files_of(records_of())
    files["a.yml"] = BOM_UTF8 + files["a.yml"].replace(b"\n", b"\r\n")
    assert_holds(read(packed(files, how)), records_of())


@pytest.mark.parametrize("name", ["a.yml", "a.tfr", "a.*"])
def test_either_file_may_be_named_and_the_unit_is_asked_after(name, caplog):
    written(records_of())
    assert [s.id for s in read(name)] == [f"a.tfr@{n}" for n in range(4)]
    assert any("does not state its units" in message for message in warnings_in(caplog))


def test_the_config_gives_the_unit_of_every_label(caplog):
    (own,) = read(written(records_of(1))[0], units={"energy": "meV"})
    assert own.energy == pytest.approx(records_of(1)[0]["e_data"] / 1000)
    assert_allclose(own.stress, np.arange(1, 7) / 1e5)
    assert "does not state its units" not in caplog.text


@pytest.mark.parametrize("seed", range(6))
def test_padded_and_batched_records_give_the_same_frames(seed):
    records = records_of(6, seed)
    assert_holds(structures_of(*written(list(map(padded, records)))), records)
    for batch in (dense, sparse):
        batches = [batch(records[:1]), batch(records[1:4]), batch(records[4:])]
        assert_holds(structures_of(*written(batches)), records)


def test_a_batch_of_single_atoms_is_not_taken_for_one_molecule():
    records = [r | {k: r[k][:1] for k in ("elems", "coord", "f_data")} for r in records_of(3)]
    assert_holds(structures_of(*written([sparse(records)])), records)


def test_stress_from_pinns_runner_loader_is_read_only_by_name(caplog):
    marks = {"q_data": [0.0], "e_weight": 1.0, "f_weights": [[1.0] * 3]}
    first, second = (record | marks for record in records_of(2))
    written([first, second | {"s_data": np.zeros((3, 3))}])
    assert [s.stress for s in read("a.yml")] == [None, None]
    assert "`keys: {stress: s_data}`" in caplog.text
    named = structures_of("a.yml", "a.tfr", labels=Labels(keys={"stress": "s_data"}))
    assert [s.stress is None for s in named] == [False, True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"f_data": np.ones((7, 3))}, "`f_data` is not real numbers of shape"),
        ({"elems": np.zeros(0, "i4")}, "has no atoms"),
        ({"e_data": np.nan}, "NaN"),
        ({"ind_1": np.full((9, 1), 10**9)}, "`ind_1` does not give the atoms"),
    ],
)
def test_an_unfit_record_is_refused(changes, cause):
    first, second = records_of(2)
    assert refusal(written([first, second | changes])[0]).startswith(f"a.tfr, frame 1: {cause}")


@pytest.mark.parametrize("lost", [0, 1])
def test_half_a_dataset_is_refused(lost):
    paths = written(records_of())
    paths[lost].unlink()
    assert f"its {paths[lost].suffix} is missing" in refusal(paths[1 - lost])


def test_a_file_cut_between_records_is_refused():
    written(records_of())
    put("a.tfr", files_of(records_of()[:3])["a.tfr"])
    assert "a.tfr, frame 3: the file ends after 3 records, but a.yml counts 4" in refusal("a.yml")


def test_a_cut_or_altered_file_is_always_refused():
    paths = written(records_of(2))
    whole = paths[1].read_bytes()
    for content in [*cuts(whole, 40), *alterations(whole, 80)]:
        put("a.tfr", content)
        assert values_or_none(*paths) is None


def test_a_garbled_record_with_sound_checksums_raises_nothing_but_a_refusal():
    batch = sparse(records_of(2))
    paths, refused = written([batch]), 0
    for content in alterations(example(batch), 100):
        put("a.tfr", framed(content))
        refused += values_or_none(*paths) is None
    assert 10 < refused < 100


def test_a_cache_and_a_models_settings_are_not_taken_for_a_dataset():
    for name, content in files_of(records_of()).items():
        put(f"run/{name}", content)
    put("run/shard-00000.tfrecord", files_of(records_of())["a.tfr"])
    put("run/params.yml", "model:\n  name: potential_model\nnetwork:\n  dtype: float32\n")
    assert len(read("run")) == 4


def test_published_ethanol_is_as_pinn_wrote_it():
    structures = read(reference("../pinn/ethanol.yml"))
    assert len(structures) == 20
    assert_array_equal([sorted(s.numbers) for s in structures], [[1] * 6 + [6, 6, 8]] * 20)
    assert structures[0].energy == pytest.approx(-4209.784, abs=1e-3)
    assert_allclose([s.forces.sum(axis=0) for s in structures], 0, atol=1e-2)
