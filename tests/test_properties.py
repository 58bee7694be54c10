"""Seeded random files survive a round trip, and cut or altered ones are never misread."""

import random
import re
import zipfile

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.data import atomic_numbers
from click.testing import CliRunner

import potflow
from potflow.cli import main
from potflow.errors import PotflowError
from samples import (
    COMPRESSORS,
    LABELS,
    assert_same,
    extxyz_text,
    labelled,
    put,
    qm9_text,
    tar_bytes,
    zip_bytes,
)

EXTXYZ = "".join(
    '2\nLattice="4.5 0 0 0.25 5.5 0 0 0 6.5" '
    f"Properties=species:S:1:pos:R:3:forces:R:3 energy={e}\n"
    f"C 0.125 0.25 0.375 -1.5 2.5e-1 0.75\nO 1.375 0.5 0.625 1.5 -0.25 {e}\n"
    for e in (-1.625, -2.875)
).encode()
QM9 = (qm9_text(1) + qm9_text(2)).encode()
MEMBERS = {"a.xyz": EXTXYZ, "b.xyz": QM9}
PACKED = {
    **{suffix: pack(EXTXYZ) for suffix, pack in COMPRESSORS.items() if suffix},
    ".tar.gz": COMPRESSORS[".gz"](tar_bytes(MEMBERS)),
    ".tar.zst": COMPRESSORS[".zst"](tar_bytes(MEMBERS)),
    ".zip": zip_bytes(MEMBERS),
    ".stored.zip": zip_bytes(MEMBERS, zipfile.ZIP_STORED),
    ".zip.zip": zip_bytes({"in.zip": zip_bytes(MEMBERS)}),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_frames(seed):
    """Of any element, periodic in any directions, and with any labels of any size."""
    rng, frames = np.random.default_rng(seed), []
    for size in rng.integers(1, 7, 6):
        cell = np.diag(rng.uniform(6, 9, 3) * rng.choice([-1, 1], 3)) + rng.normal(size=(3, 3))
        boxed = rng.random() < 0.7
        box = {"cell": cell, "pbc": rng.random(3) < 0.7} if boxed else {}
        atoms = Atoms(rng.integers(1, 119, size), rng.normal(0, 20, (size, 3)), **box)
        shapes = {"energy": None, "forces": (size, 3), "stress": 6}
        names = rng.permutation(LABELS[: 2 + boxed])[: rng.integers(1, 4)]
        values = {n: rng.normal(size=shapes[n]) * 10.0 ** rng.integers(-12, 7) for n in names}
        frames.append(labelled(atoms, **values))
    return frames


@pytest.mark.parametrize("seed", range(8))
def test_what_ase_writes_is_read_as_ase_reads_it_however_it_is_packed(seed):
    text = extxyz_text(random_frames(seed)).encode()
    rng, content = random.Random(seed), text
    for _ in range(seed % 4):
        content = rng.choice([tar_bytes, zip_bytes])({"in": content})
        content = rng.choice(list(COMPRESSORS.values()))(content)
    assert_same(potflow.read(put("packed", content)), ase.io.read(put("a.xyz", text), ":"))


@pytest.mark.parametrize("seed", range(8))
def test_converting_keeps_every_bit(seed):
    frames = random_frames(seed)
    ase.io.write("a.traj", frames)
    for source, out in [("a.traj", "b.xyz.zst"), ("b.xyz.zst", "c.xyz")]:
        result = CliRunner().invoke(main, ["convert", source, out])
        assert result.exit_code == 0, (result.stderr, result.exception)
    assert_same(potflow.read("c.xyz"), frames)
    assert_same(potflow.read(frames), ase.io.read("c.xyz", ":"))


def outcome(content, name="a.xyz"):
    """Each structure's numbers, or None for a refusal, which must name the file."""
    try:
        structures = list(potflow.read(put(name, content), check_energy_zeros=False))
    except PotflowError as error:
        assert str(error).startswith(name)
        return None
    return [
        {
            name: np.ravel(value).tolist()
            for name in ("numbers", "positions", "cell", "energy", "forces")
            if (value := getattr(structure, name)) is not None
        }
        for structure in structures
    ]


def numbers(words):
    return [float(word.lower().replace("d", "e")) for word in words]


def what_it_says(content):
    """A second reader, for these two files alone. It raises on what it cannot make sense of."""
    lines, frames = content.decode("latin-1").rstrip().split("\n"), []
    while lines:
        size, comment = int(lines[0]), lines[1]
        rows = [line.split() for line in lines[2 : 2 + size]]
        assert len(rows) == size
        frame = {
            "numbers": [atomic_numbers.get(row[0].title()) or int(row[0]) for row in rows],
            "positions": numbers(word for row in rows for word in row[1:4]),
            "cell": [0.0] * 9,
        }
        if is_qm9 := comment.startswith("gdb"):
            frame["energy"] = [numbers(comment.split()[12:13])[0] * units.Hartree]
        else:
            frame["forces"] = numbers(word for row in rows for word in row[4:])
            if cell := re.search('Lattice="(.*)"', comment):
                frame["cell"] = numbers(re.split("[ ,]+", cell[1].strip(" ,")))
            frame["energy"] = numbers(re.search(r"energy=\s*(\S+)", comment)[1].split(",")[:1])
        frames.append(frame)
        lines = lines[2 + size + 3 * is_qm9 :]
    return frames


@pytest.mark.parametrize("whole", [EXTXYZ, QM9], ids=["extxyz", "QM9"])
def test_text_cut_anywhere_is_refused_or_read_as_it_now_is(whole):
    accepted = 0
    for size in range(len(whole) + 1):
        if (found := outcome(whole[:size])) is not None:
            assert found == what_it_says(whole[:size]), size
            accepted += 1
    assert 2 <= accepted < len(whole) // 4


def altered(whole, places, count, choices=range(256)):
    rng = random.Random(0)
    for place in rng.choices(places, k=count):
        yield whole[:place] + bytes([rng.choice(choices)]) + whole[place + 1 :]


@pytest.mark.parametrize("whole", [EXTXYZ, QM9], ids=["extxyz", "QM9"])
def test_text_with_an_altered_number_is_refused_or_read_as_it_now_is(whole):
    places = [place for place, byte in enumerate(whole) if byte in b"0123456789.-CHO\n"]
    changed, original = 0, outcome(whole)
    for content in altered(whole, places, 120, b"0123456789.-+eDNx \n\0\xff"):
        if (found := outcome(content)) is not None:
            assert found == what_it_says(content), content
            changed += found != original
    assert changed > 10


@pytest.mark.parametrize("whole", [EXTXYZ, QM9], ids=["extxyz", "QM9"])
def test_text_with_any_byte_altered_is_refused_or_keeps_its_other_frame(whole):
    original = outcome(whole)
    for content in altered(whole, range(len(whole)), 100):
        if (found := outcome(content)) is not None:
            assert len(found) == 2 and (found[0] == original[0] or found[1] == original[1]), content


@pytest.mark.parametrize("suffix", [*PACKED, ".tar"])
def test_a_packed_file_cut_anywhere_is_refused_or_still_whole(suffix):
    whole = PACKED.get(suffix) or tar_bytes(MEMBERS)[:4096]
    original = outcome(whole, f"a{suffix}")
    assert original[:2] == what_it_says(EXTXYZ)
    for size in [*range(8), *random.Random(0).sample(range(len(whole)), 40)]:
        assert outcome(whole[:size], f"a{suffix}") in (None, original), size


@pytest.mark.parametrize("suffix", PACKED)
def test_a_packed_file_with_a_byte_altered_is_refused_or_unchanged(suffix):
    whole = PACKED[suffix]
    original = outcome(whole, f"a{suffix}")
    for content in altered(whole, range(len(whole)), 100):
        assert outcome(content, f"a{suffix}") in (None, original), content


def test_a_tar_with_a_header_altered_is_refused_or_unchanged():
    whole = tar_bytes(MEMBERS)
    original = outcome(whole, "a.tar")
    for content in altered(whole, [*range(512), *range(1024, 1536)], 100):
        assert outcome(content, "a.tar") in (None, original)
