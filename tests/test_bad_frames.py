"""A bad frame is refused, or dropped and counted. It is never kept, and costs no other."""

import gzip

import pytest

from samples import (
    decode_sources,
    dimer_text,
    put,
    qm9_text,
    read,
    refusal,
    structures_in,
    tar_bytes,
    warnings_in,
)

ROWS = "O 0 0 0\nH 0.96 0 0\nH 0 0.96 0\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def water(energy, count=3, more=""):
    return f"{count}\nenergy={energy}{more}\n{ROWS}"


def kept(*sources, **options):
    counts = decode_sources(*sources, on_error="skip", **options)
    return {s.id: s.energy for s in structures_in()}, counts["skipped"]


def assert_costs_only_itself(frames, place):
    put("a.xyz", "".join(frames))
    assert refusal("a.xyz").startswith(f"a.xyz, frame {place} ")
    assert kept("a.xyz") == ({f"a.xyz@{n}": n for n in range(len(frames)) if n != place}, 1)


@pytest.mark.parametrize("more", ["", " step=1"])
@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("count", [0, 2, 4, 5, 8, 13, 999, 10**9])
def test_a_wrong_count_of_atoms_costs_that_frame_alone(count, place, more):
    frames = [water(n, count if n == place else 3, more) for n in range(4)]
    assert_costs_only_itself(frames, place)


BAD = {
    "NaN": water("nan"),
    "overflow": water(1).replace("0.96", "******"),
    "no element": water(1).replace("O", "Q"),
    "a lost column": water(1).replace("O 0 0 0", "O 0 0"),
    "a lost atom": water(1).replace("O 0 0 0\n", ""),
    "a lost comment": f"3\n{ROWS}",
    "no atoms": "3\nenergy=1\n",
    "no label": f"3\n\n{ROWS}",
    "open quotes": water(1, more=' note="cut'),
    "a flat cell": water(1, more=' Lattice="1 0 0 2 0 0 0 0 1"'),
}


@pytest.mark.parametrize("fault", BAD)
def test_any_other_fault_costs_that_frame_alone(fault, caplog):
    assert_costs_only_itself([water(0), BAD[fault], water(2), water(3)], 1)
    (warning,) = warnings_in(caplog)
    assert "1 of 4 frames" in warning and "a.xyz, frame 1 " in warning


@pytest.mark.parametrize("count", [1, 2, 4, 6, 11])
def test_a_wrong_count_in_joined_qm9_files_costs_that_frame_alone(count):
    put("a.xyz", qm9_text(1) + f"{count}{qm9_text(2)[1:]}" + qm9_text(3) + qm9_text(4))
    ids, skipped = kept("a.xyz")
    assert (list(ids), skipped) == (["a.xyz@0", "a.xyz@2", "a.xyz@3"], 1)


def test_atoms_in_one_place_are_skipped():
    put("a.xyz", water(0) + water(1).replace("H 0.96 0 0", "H 0 0 0"))
    assert kept("a.xyz") == ({"a.xyz@0": 0}, 1)


def test_a_frame_with_a_wrong_count_can_be_excluded_by_its_id():
    put("a.xyz", water(0) + water(1, count=2) + water(2))
    assert [s.energy for s in read("a.xyz", exclude=[put("list", "a.xyz@1")])] == [0, 2]


@pytest.mark.parametrize("content", ["", "<html>Not found</html>", water(1)[:-8]])
def test_a_bad_file_costs_no_other_of_its_folder_or_archive(content):
    members = {"a.xyz": water(0), "b.xyz": content, "c.xyz": water(0)}
    for name, text in members.items():
        put(f"d/{name}", text)
    for source in ("d", put("d.tar", tar_bytes(members))):
        assert refusal(source).startswith(f"{source}/b.xyz")
        assert kept(source) == ({f"{source}/a.xyz@0": 0, f"{source}/c.xyz@0": 0}, 1)


def test_what_is_skipped_adds_up_over_a_long_file(monkeypatch, caplog):
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 10)
    put("a.xyz", "".join(water("inf" if n % 7 == 3 else n) for n in range(40)))
    assert kept("a.xyz") == ({f"a.xyz@{n}": n for n in range(40) if n % 7 != 3}, 6)
    assert "The first is a.xyz, frame 3 " in caplog.text


def test_damage_to_a_compressed_file_is_not_skipped():
    put("a.xyz.gz", gzip.compress(20 * water(0).encode())[:-6])
    assert "cut short or damaged" in refusal("a.xyz.gz", on_error="skip")


def test_skipping_every_frame_is_refused_with_the_first_cause():
    message = refusal(put("a.xyz", 2 * water("nan")), on_error="skip")
    assert "no frame is left" in message and "NaN" in message


@pytest.mark.parametrize(
    "mark",
    [
        "converged=F",
        "Converged=False",
        "scf_converged=0",
        'converged="false"',
        "converged=.FALSE.",
        "converged=no",
    ],
)
def test_unconverged_frames_are_dropped_and_counted_whatever_they_hold(mark, caplog):
    frames = ["energy=1 converged=T", f"energy=2 {mark}", f"energy=nan {mark}", "energy=4"]
    counts = decode_sources(put("a.xyz", "".join(map(dimer_text, frames))))
    assert [s.energy for s in structures_in()] == [1, 4]
    assert (counts["unconverged"], counts["skipped"]) == (2, 0)
    (warning,) = caplog.messages
    assert "2 of 4 frames are marked as unconverged" in warning and "a.xyz@1" in warning


def test_a_relaxation_that_has_not_ended_keeps_its_converged_steps():
    assert len(read(put("a.xyz", dimer_text("energy=1 converged=F scf_converged=T")))) == 1


def test_a_source_of_only_unconverged_frames_is_refused():
    assert "every frame is marked" in refusal(put("a.xyz", dimer_text("energy=1 converged=F")))
