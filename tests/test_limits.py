"""Past a limit the refusal is at once and small, and no file's content is ever run."""

import gzip
import io
import pickle
import tarfile
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from potflow.data.neighbours import find_pairs
from potflow.errors import PotflowError
from potflow.io.limits import MAX_ATOMS, MAX_LINE_BYTES, MAX_NEIGHBOURS, MAX_NESTING
from samples import as_structure, dimer_text, put, read, read_one, refusal, tar_bytes, zip_bytes

MIB = 1 << 20


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def allocating_less_than(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{MAX_ATOMS + 1}{dimer_text()[1:]}", f"from 1 to {MAX_ATOMS:,}"),
        (f"{'9' * 5000}{dimer_text()[1:]}", f"from 1 to {MAX_ATOMS:,}"),
        (f"{MAX_ATOMS}{dimer_text()[1:]}", "lines short"),
        (dimer_text().replace("pos:R:3", "pos:R:3:x:R:99999999"), "columns"),
    ],
    ids=["atoms", "digits", "absent atoms", "columns"],
)
def test_a_size_that_a_file_only_claims_is_not_allocated(text, cause):
    put("a.xyz", text)
    with allocating_less_than(10 * MIB):
        assert cause in refusal("a.xyz")


@pytest.mark.parametrize("start", ["2\nProperties=", dimer_text()], ids=["comment", "count"])
@pytest.mark.parametrize(
    "packed", [bytes, lambda data: tar_bytes({"a.xyz.gz": data})], ids=["alone", "tar"]
)
def test_an_endless_line_is_refused_before_it_is_held(start, packed):
    put("a", packed(gzip.compress(start.encode()) + 400 * gzip.compress(b"x" * MIB)))
    with allocating_less_than(3 * MAX_LINE_BYTES):
        assert f"a line of more than {MAX_LINE_BYTES // MIB} MiB" in refusal("a")


def test_a_long_line_within_the_limit_is_read():
    assert read_one(dimer_text(f'note="{"word " * 400_000}" energy=-2')).energy == -2


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
def test_archives_nest_up_to_the_limit_and_no_further(pack):
    content = dimer_text()
    for _ in range(MAX_NESTING):
        content = pack({"in": content})
    assert len(read(put("a", content))) == 1
    assert f"the limit of {MAX_NESTING}" in refusal(put("a", pack({"in": content})))


def test_a_tar_header_that_claims_a_huge_name_is_refused():
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 4 << 30
    put("a.tar", header.tobuf(tarfile.GNU_FORMAT) + tar_bytes({"a.xyz": dimer_text()}))
    with allocating_less_than(10 * MIB):
        assert "cut short or damaged" in refusal("a.tar")


CROWDED = {
    "a cell in nm": bulk("Cu", a=0.5, cubic=True) * 2,
    "a thin cell": Atoms("H", cell=[[5, 0, 0], [5, 1e-5, 0], [0, 0, 1e6]], pbc=True),
    "a heap": Atoms("H8000", np.random.default_rng(0).random((8000, 3))),
}


@pytest.mark.parametrize("matter", CROWDED)
def test_too_many_neighbours_are_refused_before_they_are_listed(matter):
    structure = as_structure(CROWDED[matter], "a.xyz@0")
    with allocating_less_than(10 * MIB), pytest.raises(PotflowError, match=r"a\.xyz@0: .*`units`"):
        find_pairs(structure, 6.0)


def test_diamond_at_twice_a_usual_cutoff_is_within_the_limit():
    pairs = find_pairs(as_structure(bulk("C"), "a.xyz@0"), 12.0)
    neighbours = 4 / 3 * np.pi * 12**3 * 8 / 3.57**3
    assert len(pairs.atoms) == pytest.approx(neighbours, rel=0.05) and neighbours < MAX_NEIGHBOURS


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("trace"),)


def pickled_arrays():
    buffer = io.BytesIO()
    np.savez(buffer, z=[1], R=[[[0.0, 0, 0]]], E=np.array([LeavesATrace()], dtype=object))
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.pkl", "a.xyz", "a.traj", "a.npz", "a.npy", "a.db"])
@pytest.mark.parametrize("protocol", [0, 5])
def test_a_pickle_is_refused_unopened_whatever_its_name(name, protocol):
    assert refusal(put(name, pickle.dumps(LeavesATrace(), protocol))).startswith(name)
    assert not Path("trace").exists()


def test_a_pickle_among_arrays_is_refused_unopened():
    assert refusal(put("a.npz", pickled_arrays()), units={"energy": "eV"}).startswith("a.npz")
    assert not Path("trace").exists()


@pytest.mark.parametrize("value", ["open('trace','w').write('1')", "2*3", "1/2", "0x10"])
def test_text_is_never_evaluated(value):
    assert "is not a number" in refusal(put("a.xyz", dimer_text(f'energy="{value}"')))
    assert not Path("trace").exists()
