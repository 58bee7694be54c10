"""Nothing half-written takes a real name, and work in other processes keeps its order."""

import math
import os
import zipfile
from itertools import count, islice

import numpy as np
import pytest

from potflow.errors import PotflowError
from potflow.files import (
    digest,
    locked,
    read_arrays,
    read_json,
    sha256_of,
    staged,
    write_arrays,
    write_json,
)
from potflow.parallel import ordered_map
from samples import put


def test_an_interrupted_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = put(tmp_path / "result", "old")
    with pytest.raises(KeyboardInterrupt), staged(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_folder_holds_nothing_of_the_old_one_or_of_a_killed_attempt(tmp_path):
    put(tmp_path / "out/old", "")
    put(tmp_path / ".out.partial/killed", "")
    with staged(tmp_path / "out") as partial:
        put(partial / "new", "")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out/new"]


def test_replacing_a_linked_folder_spares_what_it_pointed_to(tmp_path):
    kept = put(tmp_path / "elsewhere/kept", "")
    (tmp_path / "out").symlink_to(kept.parent)
    with staged(tmp_path / "out") as partial:
        put(partial / "new", "")
    assert list(kept.parent.iterdir()) == [kept]
    assert (tmp_path / "out/new").exists()


def test_a_locked_folder_is_refused_until_it_is_freed(tmp_path):
    with (
        locked(tmp_path, "a trainer"),
        pytest.raises(PotflowError, match="in use by a trainer"),
        locked(tmp_path, "a trainer"),
    ):
        pass
    with locked(tmp_path, "a trainer"):
        pass


def test_json_keeps_every_bit_of_a_float_and_never_holds_nan(tmp_path):
    path, energy = tmp_path / "a.json", math.nextafter(-11178.9, 0)
    write_json(path, [energy])
    with pytest.raises(ValueError, match="JSON"):
        write_json(path, [math.nan])
    assert read_json(path) == [energy]


def test_more_arrays_than_a_zip_can_count_are_not_taken_for_damage(tmp_path, monkeypatch):
    # The reader is given the arrays, as parsing so many would take long.
    arrays = dict.fromkeys(map(str, range(2**16 + 1)), 0)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in arrays:
            archive.writestr(name, b"")
    monkeypatch.setattr(np, "load", lambda *_, **__: arrays)
    assert read_arrays(tmp_path / "a.npz") == arrays


def test_no_cut_or_changed_byte_gives_other_arrays(tmp_path):
    path = tmp_path / "a.npz"
    write_arrays(path, {"x": np.arange(5), "y": np.arange(3)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(PotflowError, match=r"a\.npz: damaged"):
            read_arrays(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            arrays = read_arrays(path)
        except PotflowError:
            continue
        assert {k: v.tolist() for k, v in arrays.items()} == {"x": [0, 1, 2, 3, 4], "y": [0, 1, 2]}


@pytest.mark.parametrize("reader", [read_json, read_arrays])
def test_a_missing_result_is_refused_with_a_way_to_remake_it(tmp_path, reader):
    with pytest.raises(PotflowError, match=r"gone: missing.*--forcerun"):
        reader(tmp_path / "gone")


def test_sha256_gives_the_published_value_of_abc(tmp_path):
    assert sha256_of(put(tmp_path / "a", "abc")) == (
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    )


def test_a_digest_follows_values_and_not_the_order_of_keys():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    assert len({digest("ab", "c"), digest("a", "bc"), digest(1), digest(1.0), digest("1")}) == 5


def test_workers_keep_the_order_and_do_not_read_far_ahead():
    tasks = count()
    results = ordered_map(math.factorial, tasks, workers=2)
    assert list(islice(results, 20)) == [math.prod(range(1, n + 1)) for n in range(20)]
    results.close()
    assert next(tasks) < 30


def test_a_worker_that_dies_is_reported_and_hangs_nothing():
    with pytest.raises(PotflowError, match="more memory or fewer cores"):
        list(ordered_map(os._exit, [1] * 20, workers=2))
