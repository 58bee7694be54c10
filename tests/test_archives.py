"""Archives are streamed whole, and a cut or damaged one is never taken for a smaller one."""

import bz2
import gzip
import random
import tarfile
import tempfile
import zipfile
from pathlib import Path

import indexed_bzip2
import pytest

from potflow.io.streams import blocks_cover_file
from samples import (
    COMPRESSORS,
    extxyz_text,
    molecules,
    put,
    qm9_text,
    read,
    refusal,
    tar_bytes,
    zip_bytes,
)

# With more than one thread, another library reads bzip2.
READERS = [(".gz", 1), (".xz", 1), (".zst", 1), (".bz2", 1), (".bz2", 2)]
MEMBERS = {f"m{n}.xyz": qm9_text(n) for n in range(1, 4)}
PACKERS = {"tar": tar_bytes, "zip": zip_bytes}
TEXT = extxyz_text(molecules(20)).encode()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(*sources, **options):
    return [structure.id for structure in read(*sources, **options)]


def assert_called_damaged(path, **options):
    message = refusal(path, **options)
    assert message.startswith(f"{path}: cut short or damaged ("), message
    assert message.endswith("Copy or download it again.")


@pytest.mark.parametrize(("suffix", "threads"), [("", 1), *READERS])
def test_an_archive_is_read_without_being_unpacked(suffix, threads):
    path = put(f"a.tar{suffix}", COMPRESSORS[suffix](tar_bytes(MEMBERS)))
    assert ids(path, threads=threads) == [f"{path}/{name}@0" for name in MEMBERS]
    assert list(Path().rglob("*.xyz")) == []


@pytest.mark.parametrize(("suffix", "threads"), READERS)
def test_compression_is_known_by_content_and_streams_may_be_joined(suffix, threads):
    path = put("download", COMPRESSORS[suffix](TEXT) * 2)
    energies = [atoms.get_potential_energy() for atoms in molecules(20)]
    assert [s.energy for s in read(path, threads=threads)] == energies * 2


def test_archives_joined_by_cat_are_both_read():
    path = put("a.tar", tar_bytes({"a.xyz": qm9_text()}) + tar_bytes({"b.xyz": qm9_text()}))
    assert ids(path) == ["a.tar/a.xyz@0", "a.tar/b.xyz@0"]


def test_members_may_be_packed_themselves_and_have_any_name():
    long = "größe " + "x" * 120
    members = {
        "./in.tgz": gzip.compress(tar_bytes({"a.xyz": qm9_text()})),
        f"{long}/b.XYZ.bz2": bz2.compress(qm9_text().encode()),
    }
    assert ids(put("a.tar", tar_bytes(members))) == [
        "a.tar/in.tgz/a.xyz@0",
        f"a.tar/{long}/b.XYZ.bz2@0",
    ]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_zip_is_known_by_content_and_read_without_being_unpacked(method):
    assert ids(put("download", zip_bytes(MEMBERS, method))) == [f"download/{m}@0" for m in MEMBERS]
    assert list(Path().rglob("*.xyz")) == []


@pytest.mark.parametrize("outer", PACKERS)
@pytest.mark.parametrize("inner", PACKERS)
def test_archives_may_lie_in_each_other(outer, inner):
    packed = PACKERS[inner]({"d/frames": COMPRESSORS[".zst"](TEXT)})
    structures = read(put("a", PACKERS[outer]({"b.xz": COMPRESSORS[".xz"](packed)})))
    assert structures[0].id == "a/b.xz/d/frames@0"
    assert [s.energy for s in structures] == [a.get_potential_energy() for a in molecules(20)]


@pytest.mark.parametrize("kind", PACKERS)
def test_members_that_could_be_data_are_warned_of_and_clutter_is_not(kind, caplog):
    clutter = ["README", "d/LICENSE", "notes.txt", "__MACOSX/._m1.xyz", "._m2.xyz", ".DS_Store"]
    members = MEMBERS | dict.fromkeys([*clutter, "results.dat"], "\0\5\26\7")
    assert len(ids(put("a", PACKERS[kind](members)))) == 3
    (warning,) = caplog.messages
    assert warning.startswith("a/results.dat: not read")


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize(("content", "cause"), [("", "empty"), ("<html>Log in", "a web page")])
def test_a_member_whose_name_promises_data_is_not_passed_over(kind, content, cause):
    message = refusal(put("a", PACKERS[kind](MEMBERS | {"m4.xyz": content})))
    assert message.startswith("a/m4.xyz: ") and cause in message


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("members", [{"README": "x"}, {}])
def test_an_archive_without_data_is_refused(kind, members):
    assert refusal(put("a", PACKERS[kind](members))).startswith("a: ")


@pytest.mark.parametrize("kind", PACKERS)
def test_nothing_is_written_where_members_names_point(kind, tmp_path, monkeypatch):
    for folder in ("deep/project", "deep/scratch"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("deep/project")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "deep/scratch"))
    # An inner zip must be copied to the disk to be read.
    inner = zip_bytes({"../in.xyz": qm9_text()})
    names = ["../up.zip", "../../top.zip", f"{tmp_path}/absolute.zip", "kept"]
    path, kept = put("a", PACKERS[kind](dict.fromkeys(names, inner))), put("kept", "mine")
    assert len(ids(path)) == len(names)
    left = {p.name for p in tmp_path.rglob("*") if p.is_file() and p.parent.name != "decoded"}
    assert (left, kept.read_text()) == ({"a", "kept"}, "mine")


def test_a_link_in_a_tar_is_not_followed(caplog):
    link = tarfile.TarInfo("link.xyz")
    link.type, link.linkname = tarfile.SYMTYPE, str(put("outside.xyz", qm9_text()).resolve())
    assert len(ids(put("a.tar", link.tobuf() + tar_bytes(MEMBERS)))) == 3
    assert "a.tar/link.xyz: not read" in caplog.text


@pytest.mark.parametrize("size", [4, 100, 600, -23, -1])
def test_a_cut_zip_is_refused(size):
    assert_called_damaged(put("a.zip", zip_bytes(MEMBERS)[:size]))


def test_a_member_packed_twice_is_refused():
    path = put("a.tar", tar_bytes([("m.xyz", qm9_text())] * 2))
    assert refusal(path).startswith("a.tar/m.xyz: in its archive more than once")


@pytest.mark.parametrize("size", [600, 1024, 1100, 1536, 2048, 3072])
def test_a_cut_tar_is_refused_even_when_cut_between_members(size):
    assert_called_damaged(put("a.tar", tar_bytes(MEMBERS)[:size]))


@pytest.mark.parametrize("filler", [b"?", b"\0"])
def test_a_tar_with_a_spoilt_header_is_refused(filler):
    whole = tar_bytes(MEMBERS)
    assert_called_damaged(put("a.tar", whole[:1024] + filler * 512 + whole[1536:]))


@pytest.mark.parametrize("content", [tar_bytes(MEMBERS), TEXT], ids=["tar", "xyz"])
@pytest.mark.parametrize(("suffix", "threads"), READERS)
def test_a_compressed_file_cut_anywhere_is_refused(content, suffix, threads):
    whole = COMPRESSORS[suffix](content)
    for size in [6, 10, len(whole) // 2, *range(len(whole) - 12, len(whole))]:
        assert_called_damaged(put(f"a{suffix}", whole[:size]), threads=threads)


@pytest.mark.parametrize(("suffix", "threads"), READERS)
def test_a_changed_byte_is_blamed_on_the_archive_and_not_on_a_frame(suffix, threads):
    # Larger than any buffer, so that garbled frames come before the checksum does.
    content = TEXT + (b" " * 1000 + b"\n") * 2500
    whole = COMPRESSORS[suffix](content)
    for place in range(40, 2000, 250):
        changed = whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :]
        assert_called_damaged(put(f"a{suffix}", changed), threads=threads)


@pytest.mark.parametrize(("suffix", "threads"), READERS)
@pytest.mark.parametrize("place", [0, 5, 100])
def test_damage_in_a_later_stream_is_not_taken_for_the_end(suffix, threads, place):
    stream = COMPRESSORS[suffix](TEXT)
    changed = stream[:place] + bytes([stream[place] ^ 0x10]) + stream[place + 1 :]
    if (suffix, place) == (".gz", 5):
        changed = stream[:5]  # gzip keeps a time stamp there, which no checksum covers
    assert_called_damaged(put(f"a{suffix}", stream + changed), threads=threads)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_lost_bzip2_stream_between_sound_ones_is_noticed(threads):
    stream = bz2.compress(TEXT)
    path = put("a.bz2", stream + stream[:5] + b"?" + stream[6:] + stream)
    assert_called_damaged(path, threads=threads)


def test_a_lost_bzip2_block_is_noticed_without_reading_sound_files_twice():
    path = put("a.bz2", bz2.compress(random.Random(0).randbytes(250_000), compresslevel=1) * 2)
    with indexed_bzip2.open(str(path), parallelization=2) as stream:
        offsets = sorted(stream.block_offsets())
    assert len(offsets) == 2 * (3 + 1) + 1
    assert blocks_cover_file(path, offsets)
    for lost in offsets[:-1]:
        assert not blocks_cover_file(path, set(offsets) - {lost})


@pytest.mark.parametrize(("suffix", "threads"), READERS)
def test_zeros_after_the_last_stream_are_padding(suffix, threads):
    path = put(f"a{suffix}", COMPRESSORS[suffix](TEXT) + bytes(512))
    assert len(ids(path, threads=threads)) == 20


def test_a_bad_frame_in_a_sound_archive_is_blamed_itself():
    path = put("a.tgz", gzip.compress(tar_bytes(MEMBERS | {"bad.xyz": "1\nenergy=1\nH 0 0\n"})))
    assert refusal(path).startswith("a.tgz/bad.xyz, frame 0 (line 1): ")
