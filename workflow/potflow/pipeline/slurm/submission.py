"""`potflow submit` and `potflow cancel`."""

import io
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from snakemake.cli import parse_args, parse_config

from potflow.bundle_files import ROOT
from potflow.config_file import config_text
from potflow.errors import PotflowError
from potflow.pipeline import sizing
from potflow.pipeline.layers import checked_config
from potflow.pipeline.layout import Job
from potflow.pipeline.messages import say
from potflow.pipeline.plan import Plan
from potflow.pipeline.planning import make_plan
from potflow.pipeline.sharing import claim_folder, write_shared
from potflow.pipeline.slurm import attempts, commands, controller, standing
from potflow.pipeline.slurm.partitions import limits_of
from potflow.pipeline.slurm.standing import CANCELLED, LOG, ORDER, Order
from potflow.pipeline.starting import snakemake_arguments, snakemake_command

_PROFILE = Path("profiles", "slurm")
_PLACES = {"slurm_account": "account", "slurm_partition": "partition", "qos": "qos"}
_SNAKEMAKE_MB = 500


def submit(config: Path, options: Sequence[str]) -> str | None:
    """Returns the first controller's id, or None after a dry run."""
    # The work goes on with the config as it is now, whatever is done to the file.
    copy, text = ORDER.with_name("config.yaml"), config_text(config)
    options, given = _with_profile(config, options)
    overrides = parse_config(given.config)
    plan = make_plan(checked_config([*map(Path, given.configfile)], overrides))
    if given.dryrun:
        _call(snakemake_arguments(config, options))
        return None
    limits_of(None)
    standing.refuse_if_submitted()
    _prepare(snakemake_arguments(config, options), given)
    claim_folder()
    standing.refuse_if_submitted()
    write_shared(copy, text)
    # A killed turn would leave its locks. One turn at a time is ensured by the queue instead.
    arguments = snakemake_arguments(copy, ["--nolock", *options])
    order = Order(
        sbatch=_sbatch_options(plan, given),
        snakemake=arguments,
        variables=standing.login_variables(),
    )
    attempts.start_afresh({job.id for job in commands.live_jobs()})
    CANCELLED.unlink(missing_ok=True)
    Path(LOG).parent.mkdir(exist_ok=True)
    order.save()
    return controller.queue_controller(order)


def cancel() -> list[str]:
    """Returns the ids of the jobs that it ended."""
    ended: list[str] = []
    # Again, for any that was being submitted just then.
    while jobs := commands.live_jobs():
        write_shared(CANCELLED, "")
        commands.cancel_and_wait(ids := [job.id for job in jobs])
        ended += ids
    ORDER.unlink(missing_ok=True)
    return ended


def _with_profile(config: Path, options: Sequence[str]) -> tuple[Sequence[str], Any]:
    given = _parsed(config, options)
    if not given.executor and not given.profile:
        options = [f"--profile={_PROFILE if _PROFILE.is_dir() else ROOT / _PROFILE}", *options]
        given = _parsed(config, options)
    if given.executor != "slurm":
        raise PotflowError(
            f"potflow submit: the executor is `{given.executor or 'local'}`, not `slurm`. "
            f"Give `--profile {_PROFILE}`, or use `potflow run`."
        )
    if given.directory:
        raise PotflowError("potflow submit: `--directory` is not taken. Change to that folder.")
    if given.force or given.forceall or given.forcerun:
        raise PotflowError(
            "potflow submit: each controller job would force the work anew. Delete the results "
            "that are to be made again, or use `potflow run`."
        )
    return options, given


def _parsed(config: Path, options: Sequence[str]) -> Any:
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            return parse_args(snakemake_arguments(config, options))[1]
    except SystemExit as stop:
        if not stop.code:
            raise
        cause = said.getvalue().strip().rpartition("error: ")[2].rpartition("\n")[2]
    except Exception as error:  # Snakemake's parsers raise many kinds
        cause = str(error)
    raise PotflowError(f"potflow submit: {cause.rstrip('.')}. Check the options and the profile.")


def _prepare(arguments: list[str], given: Any) -> None:
    """All that needs the network, which compute nodes often lack."""
    if given.software_deployment_method or given.use_conda or given.use_apptainer:
        _call([*arguments, "--conda-create-envs-only"])
    _call([*arguments, "--executor=local", "--cores=2", "--retries=0", "--until=download"])


def _call(arguments: list[str]) -> None:
    if subprocess.run(snakemake_command(arguments)).returncode:
        say("error: nothing was submitted. The cause is above.")
        sys.exit(1)


def _sbatch_options(plan: Plan, given: Any) -> list[str]:
    """Where the profile sends any job, unless its `set-resources` has an entry `controller`."""
    own = _values((given.set_resources or {}).get("controller"), ("mem_mb", "runtime"))
    place = _values(given.default_resources) | own
    limits = limits_of(str(place["slurm_partition"]) if "slurm_partition" in place else None)
    # The rules that wait in no queue run inside it, and the report reads the most.
    memory = own.get("mem_mb", _SNAKEMAKE_MB + 2 * sizing.memory_mb(plan, Job("report"), 1))
    minutes = min(own.get("runtime", sizing.LONGEST_MINUTES), limits.minutes)
    flags = {flag: place.get(name) for name, flag in _PLACES.items()}
    # A plugin's option that was not given is a marker, which counts as true.
    options = {name: value for name, value in vars(given).items() if value is not MISSING}
    flags |= {
        "qos": flags["qos"] or options.get("slurm_qos"),
        "reservation": options.get("slurm_reservation"),
        "constraint": place.get("constraint"),
        "job-name": commands.controller_name(),
        "mem": min(memory, limits.memory_mb),
        "time": minutes,
        "chdir": Path.cwd(),
        "output": LOG,
        "wrap": "exec " + shlex.join([sys.executable, "-P", "-m", controller.__name__]),
    }
    return [
        *shlex.split(place.get("slurm_extra", "")),
        *("--nodes=1", "--ntasks=1", "--export=ALL", "--open-mode=append", "--no-requeue"),
        *(f"--{flag}={value}" for flag, value in flags.items() if value),
    ]


def _values(resources: Any, more: Sequence[str] = ()) -> dict[str, Any]:
    """Snakemake keeps each as an expression, to be worked out for a job."""
    job = {"input": [], "attempt": 1, "threads": 1, "rulename": "controller", "async_run": None}
    names = [n for n in (*_PLACES, "constraint", "slurm_extra", *more) if n in (resources or ())]
    return {name: resources[name].evaluate(None, **job).value for name in names}
