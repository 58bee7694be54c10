"""What every format of one file must do: be read however it is packed, and never be misread."""

import gzip
import io
import random
import zipfile
from pathlib import Path

import numpy as np

from potflow.errors import PotflowError
from potflow.io.formats import registry
from potflow.io.interpreting import interpret
from potflow.io.labels import Labels
from potflow.io.member import Scratch, open_member
from potflow.io.reading import parse
from samples import put, read, tar_bytes


def values_of(structure):
    parts = [getattr(structure, name) for name in ("numbers", "positions", "cell", "energy")]
    parts += [structure.forces, structure.stress]
    return np.concatenate([np.ravel(part) for part in parts if part is not None])


def structures_of(data):
    """Those that converged, by a shorter way than decoding, as it is taken so often."""
    with Scratch() as scratch, open_member(put("probe", data), "probe", scratch) as member:
        kind = registry.format_of(member) or registry.last_resort(member)
        frames = [parse(frame, Labels()) for frame in kind.read(member)]
    return [interpret(f, Labels(required=False)).structure for f in frames if f.converged]


def check_packings(data, is_text=True):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("run/result", data)
    expected = [values_of(structure) for structure in structures_of(data)]
    put("all/a @1 [x]/result", data)
    put("all/b.gz", gzip.compress(data))
    put("all/c.tar", tar_bytes({"run/result": data}))
    put("all/d.zip", zipped.getvalue())
    if is_text:
        put("all/e/result", b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n").rstrip())
    found = [values_of(structure) for structure in read(Path("all"))]
    assert len(found) == (4 + is_text) * len(expected) > 0
    for ours, theirs in zip(found, expected * (4 + is_text), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def check_damage(data, trials=60, is_text=True):
    """A cut gives whole frames or a refusal. One altered byte alters at most one number."""
    rng, whole, refused = random.Random(0), structures_of(data), 0
    for trial in range(2 * trials):
        place = rng.randrange(len(data))
        byte = bytes([rng.choice(b"07-. x*\n\0\xff") if is_text else rng.randrange(256)])
        is_cut = trial % 2
        try:
            found = structures_of(data[:place] + (b"" if is_cut else byte + data[place + 1 :]))
        except PotflowError as error:
            assert str(error).startswith("probe")
            refused += 1
            continue
        if is_cut:
            for ours, theirs in zip(found, whole[: len(found)], strict=True):
                np.testing.assert_array_equal(values_of(ours), values_of(theirs), f"cut at {place}")
        else:
            for ours in found:
                assert any(_is_one_change(ours, theirs) for theirs in whole), (place, byte)
    assert refused > trials / 4


def _is_one_change(ours, theirs):
    """A cell vector or a scale moves all the atoms, and a fractional coordinate one atom."""

    def changes(name):
        one, other = getattr(ours, name), getattr(theirs, name)
        if one is None or other is None:
            return 0  # a label under an altered name is no longer that label
        return np.sum(~np.isclose(one, other)) if np.shape(one) == np.shape(other) else 99

    geometry = changes("positions") if not changes("cell") else 1
    return geometry + changes("energy") + changes("forces") + changes("stress") <= 1 or (
        not changes("forces") and not changes("energy") and changes("positions") <= 3
    )
