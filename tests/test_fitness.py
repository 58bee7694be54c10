"""A site's software is refused, with the remedy, unless it can run the jobs."""

import sys

import pytest

from potflow.bundle_files import job_requirements
from potflow.doctor.versions import installed
from potflow.errors import PotflowError
from potflow.pipeline.fitness import check_software, check_versions, inventory_command


def check(*first, without=(), python=(3, 12, 1)):
    usual = [[w.name, installed(w.name)] for w in job_requirements() if w.name not in without]
    check_versions("site.sif", "/usr/bin/python3", list(python), [*first, *usual])


def test_other_build_of_tensorflow_passes_under_its_own_name(capsys):
    check(["tensorflow_cpu", "2.21.0rc1+site.3"], without=["tensorflow"])
    assert not capsys.readouterr().err


def test_old_tensorflow_that_hides_a_new_one_is_refused():
    with pytest.raises(PotflowError, match=r"tensorflow is 2\.9\.1, and potflow needs 2\.21 or"):
        check(["tensorflow", "2.9.1"])


def test_newer_tensorflow_is_only_warned_of(capsys):
    check(["tensorflow", "2.30.0"])
    assert "warning: site.sif: potflow has not been tested with tensorflow 2.30" in (
        capsys.readouterr().err
    )


def test_missing_packages_are_named_with_the_command_that_adds_them():
    with pytest.raises(PotflowError, match=r"lacks ase, vesin\..*pip install 'ase>=.*' 'vesin"):
        check(without=["ase", "vesin"])


def test_old_python_is_refused_with_no_advice_to_install_into_it():
    with pytest.raises(
        PotflowError, match=r"Python is 3\.6\.8, and potflow needs 3\.11"
    ) as refusal:
        check(without=["ase"], python=(3, 6, 8))
    assert "pip" not in str(refusal.value)


def test_chatter_around_the_inventory_does_no_harm():
    check_software(f"printf Welcome; {inventory_command(sys.executable)}; echo Bye", "here", "")


def test_python_that_does_not_start_is_refused_with_what_the_shell_said():
    with pytest.raises(PotflowError, match=r"(?s)here: Python does not start\. Mend it.*not found"):
        check_software(inventory_command("no-such-python"), "here", "Mend it.")
