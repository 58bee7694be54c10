"""Starts one trainer on each node of a job, and tells each where the others are."""

import os
import re

from potflow.errors import PotflowError
from potflow.pipeline.slurm.commands import ask

# Below the range from which Linux hands out ports by itself.
_PORTS = range(20000, 32000)
# How long the others may go on once one trainer has ended: the chief still has files to write.
_LAST_SECONDS = 300


def srun(nodes: int, threads: int) -> list[str]:
    return [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        "--distribution=block",
        f"--cpus-per-task={threads}",
        "--export=ALL",
        # Some sites kill all tasks when one fails, which would cut short the chief's checkpoint.
        "--kill-on-bad-exit=0",
        f"--wait={_LAST_SECONDS}",
    ]


def find_peers() -> list[str]:
    """For the job that this runs in. It asks SLURM, as Snakemake drops SLURM_JOB_NODELIST."""
    job = os.environ["SLURM_JOB_ID"]
    listed = ask("squeue", "--noheader", f"--jobs={job}", "--format=%N").strip()
    names = ask("scontrol", "show", "hostnames", listed).split()
    return peers_of(int(job), names, ask("scontrol", "--oneliner", "show", "node", listed))


def peers_of(job: int, names: list[str], described: str) -> list[str]:
    """`host:port` for each node, in the order of srun's tasks.

    A node's name need not resolve, so its address is taken from scontrol's description. Ports
    follow from the job's id, so that two jobs on one node differ, as does a job's next attempt.
    """
    addresses = dict(re.findall(r"^NodeName=(\S+) .*?\bNodeAddr=(\S+)", described, re.MULTILINE))
    if missing := [name for name in names if name not in addresses]:
        raise PotflowError(
            f"SLURM job {job}: `scontrol show node` gives no address for {missing[0]}. "
            "Ask the cluster's staff, or set `nodes: 1`."
        )
    hosts = [f"[{host}]" if ":" in host else host for host in map(addresses.__getitem__, names)]
    first = job * len(names)
    return [f"{host}:{_PORTS[(first + rank) % len(_PORTS)]}" for rank, host in enumerate(hosts)]
