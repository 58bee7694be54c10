"""The parts of the Apptainer definition."""

from project import CLONE

TEXT = (CLONE / "envs" / "potflow.def").read_text()


def install_steps(cuda):
    """The %post section, as Apptainer gives it to `sh`."""
    return TEXT.partition("\n%post\n")[2].partition("\n%")[0].replace("{{ cuda }}", cuda)
