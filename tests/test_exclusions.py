"""An exclusion list drops what it names, and says so when it names nothing."""

import pytest
from ase.build import molecule

from potflow.io.exclusions import read_exclusions
from samples import extxyz_text, put, qm9_text, rattled, read, reference, refusal, tar_bytes

RULE = "=" * 60
TABLE = f"""
Molecules among the 133885 whose geometry gives another SMILES.
1 line of prose that starts with a number.

{RULE}
#   Index      GDB17 SMILES      D_IJ
{RULE}
       2          NC(=N)C#N  6.036217
       4          NC(=N)C=O  5.631463
   90000                 CC  1.000000
{RULE}
"""


@pytest.fixture(autouse=True)
def with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The files' names differ from their indices on purpose.
    put("q.tar", tar_bytes({f"{5 - index}.xyz": qm9_text(index) for index in range(1, 5)}))
    put("d/run #1.xyz", extxyz_text(rattled(molecule("H2O"), 2)))
    put("d/b.xyz", extxyz_text(rattled(molecule("H2O"), 2)))


def dropped(source, text):
    kept = {structure.id for structure in read(source, exclude=[put("list.txt", text)])}
    return sorted({structure.id for structure in read(source)} - kept)


@pytest.mark.parametrize("text", [TABLE, "\ufeff" + TABLE.replace("\n", "\r\n"), "2\n004 # odd\n"])
def test_qm9_molecules_are_dropped_by_the_index_inside_their_file(text, caplog):
    assert dropped("q.tar", text) == ["q.tar/1.xyz@0", "q.tar/3.xyz@0"]
    assert not caplog.messages


def test_the_published_list_has_3054_molecules():
    entries = read_exclusions([reference("qm9/uncharacterized.txt")]).entries
    assert (len(entries), min(entries), max(entries)) == (3054, 58, 133866)


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("d/b.xyz@1", ["d/b.xyz@1"]),
        ("./d/b.xyz@1", ["d/b.xyz@1"]),
        ("b.xyz@1", ["d/b.xyz@1"]),
        ("  d/b.xyz@1  # not converged, unlike b.xyz", ["d/b.xyz@1"]),
        ("d/b.xyz", ["d/b.xyz@0", "d/b.xyz@1"]),
        ("b.xyz", ["d/b.xyz@0", "d/b.xyz@1"]),
        ("d/run #1.xyz@0", ["d/run #1.xyz@0"]),
    ],
)
def test_an_id_drops_a_frame_and_a_name_drops_a_file(line, ids, caplog):
    assert dropped("d", f"# why\n\n{line}\n") == ids
    assert not caplog.messages


@pytest.mark.parametrize(
    "content",
    [
        "d/b.xyz@1\r\n\r\n".encode("utf-8-sig"),
        "d/b.xyz@1\r\n".encode("utf-16"),
        "# größer\n\td/b.xyz@1\t".encode("latin-1"),
        b'"d/b.xyz@1"',
    ],
)
def test_how_a_list_was_saved_changes_nothing(content, caplog):
    assert dropped("d", content) == ["d/b.xyz@1"]
    assert not caplog.messages


def test_an_excluded_frame_need_not_be_readable():
    put("a.xyz", "1\nenergy=nan\nH 0 0 0\n1\nenergy=1\nH 0 0 0\n")
    assert [s.id for s in read("a.xyz", exclude=[put("list.txt", "a.xyz@0")])] == ["a.xyz@1"]


@pytest.mark.parametrize(
    ("source", "text", "warning"),
    [
        ("d", "d/b.xyz@0\nd/b.xyz@9\n", "1 of 2 entries match nothing"),
        ("d", "0\n1\n", "2 of 2 entries match nothing"),
        ("d", "# later\n", "the list is empty"),
        ("q.tar", TABLE[: TABLE.index("0000")], "may be cut short"),
    ],
)
def test_a_list_that_misses_its_mark_is_warned_of(source, text, warning, caplog):
    read(source, exclude=[put("list.txt", text)])
    (message,) = caplog.messages
    assert message.startswith("list.txt: ")
    assert warning in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1\n2 3\n", "list.txt, line 2: '2 3'"),
        ("1-3\n", "list.txt, line 1"),
        ("<html>\n", "list.txt, line 1"),
        ("1\n2\n3\n4\n", "every structure is excluded"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(content, cause):
    assert cause in refusal("q.tar", exclude=[put("list.txt", content)])


def test_an_absent_list_is_refused():
    assert refusal("d", exclude=["list.txt"]).startswith("list.txt: no such file")
