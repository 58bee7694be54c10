"""Runs every check."""

from collections.abc import Callable

from potflow.doctor import hardware, scheduler, versions
from potflow.doctor.findings import lines_of

_SECTIONS = {
    "Versions": versions.findings,
    "Allocation": hardware.allocation_findings,
    "CUDA": hardware.cuda_findings,
    "Devices": hardware.device_findings,
    "Scheduler": scheduler.findings,
}


def check_all(show: Callable[[str], None]) -> int:
    """Show each section as it is ready, and return the number of faults."""
    faults = 0
    for title, check in _SECTIONS.items():
        findings = list(check())
        faults += sum(finding.remedy is not None for finding in findings)
        show("\n".join(lines_of(title, findings)))
    return faults
