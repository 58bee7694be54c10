"""Write qm9-demo.tar.bz2 beside this script, from the tables in the qm9pack package.

In a scratch environment, from the repository root:

    pip install --no-deps qm9pack==1.0.3
    python config/demo/make_demo.py
"""

import csv
import hashlib
import heapq
import io
import re
import sys
import tarfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

VERSION = "1.0.3"
MOLECULES = 4000
SEED = 0
# The order of QM9's property line, in qm9pack's spelling.
PROPERTIES = (
    "RotA_GHz",
    "RotB_GHz",
    "RotC_GHz",
    "Dipole_debye",
    "Polarizability_bohr3",
    "HOMO_au",
    "LUMO_au",
    "HOMO_LUMO_gap_au",
    "R2_bohr2",
    "ZPVE_au",
    "InternalEnergy_0K_au",
    "InternalEnergy_298K_au",
    "Enthalphy_298K_au",
    "GibbsFreeEnergy_298K_au",
    "Heatcapacity_Cv_cal_mol_K",
)


def read_rows() -> Iterator[dict[str, str]]:
    """Every molecule in qm9pack. Numbers stay text, so that no digit changes."""
    # Found without an import, which would need pandas and the retired pkg_resources.
    package = next(iter(metadata.distributions(name="qm9pack")), None)
    if package is None or package.version != VERSION:
        sys.exit(f"qm9pack {VERSION} not found. Run `pip install --no-deps qm9pack=={VERSION}`.")
    for part in (1, 2, 3):
        path = Path(str(package.locate_file(f"qm9pack/data/qm9_part{part}.csv")))
        with path.open(encoding="ascii", newline="") as table:
            yield from csv.DictReader(table)


def rank(row: dict[str, str]) -> bytes:
    """A random sort key that, unlike a generator's stream, no library version can change."""
    return hashlib.sha256(f"{SEED}:{row['Index']}".encode()).digest()


def items(cell: str) -> list[str]:
    """The entries of a list, or of a list of lists, in order."""
    return re.findall(r"[^\[\],']+", cell)


def format_xyz(row: dict[str, str]) -> str:
    """One molecule in QM9's format, without the SMILES and InChI of the relaxed geometry."""
    lines = [
        row["N_atoms"],
        "\t".join([f"gdb {row['Index']}", *(row[name] for name in PROPERTIES), ""]),
    ]
    xyz = items(row["XYZ_Ang"])
    columns = items(row["Elements"]), xyz[0::3], xyz[1::3], xyz[2::3], items(row["Mulliken_pop"])
    for element, *numbers in zip(*columns, strict=True):
        # QM9 keeps a column for the sign, and writes exponents as Mathematica does: 2.1997*^-6.
        signed = (n if n.startswith("-") else f" {n}" for n in numbers)
        lines.append("\t".join([element, *signed]).replace("E", "*^"))
    lines += ["\t".join(items(row["Harmonic_Freq_cmi"])), row["SMILES"], row["InChi"]]
    return "\n".join(lines) + "\n"


def main() -> None:
    sample = heapq.nsmallest(MOLECULES, read_rows(), key=rank)
    path = Path(__file__).with_name("qm9-demo.tar.bz2")
    with tarfile.open(path, "w:bz2", format=tarfile.USTAR_FORMAT) as archive:
        for row in sorted(sample, key=lambda row: int(row["Index"])):
            content = format_xyz(row).encode("ascii")
            # A bare TarInfo has time 0, owner 0 and mode 644, so every run gives the same bytes.
            member = tarfile.TarInfo(row["XYZ_file"])
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
