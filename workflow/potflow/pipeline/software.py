"""What the jobs run in: Snakemake's own Python, conda environments, an image, or modules."""

import os
import shlex
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.deployment import singularity
from snakemake.deployment.env_modules import EnvModules
from snakemake.settings.enums import RerunTrigger
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell

from potflow.errors import PotflowError
from potflow.pipeline import apptainer, environments
from potflow.pipeline.fitness import check_software, inventory_command
from potflow.pipeline.messages import refusals
from potflow.pipeline.plan import Plan
from potflow.training import cuda

# Snakemake puts this after `module load ...;`, and would go on with whatever Python is left.
_STOP_UNLESS_LOADED = (
    '[ $? = 0 ] || (echo "error: software.modules: they do not load on $HOSTNAME. '
    'Check the names with module avail there." >&2; false) || exit 1; set -euo pipefail; '
)
# An environment takes the place of conda's base in PATH, which is behind a venv activated later.
_ENVIRONMENT_FIRST = 'set -euo pipefail; PATH="$CONDA_PREFIX/bin:$PATH"; '


class Software:
    """Gives the rules their `conda`, `container` and `envmodules`. At most one is in force."""

    def __init__(self, workflow: Any, plan: Plan) -> None:
        self._workflow, self._plan, self._named = workflow, plan, plan.config.software
        self._settings = workflow.deployment_settings
        self._prepared, self._building = False, ExitStack()
        self._method = self._choose(self._settings.deployment_method)
        self.image: str | None = None
        self.modules: list[str] = []
        match self._method:
            case DeploymentMethod.CONDA:
                self._use_conda()
            case DeploymentMethod.APPTAINER:
                self._use_image()
            case DeploymentMethod.ENV_MODULES:
                self._use_modules()

    def python(self) -> list[str]:
        """The words that start a job's Python."""
        if self._method is None:
            return [sys.executable, "-P"]
        if self._method is DeploymentMethod.CONDA:
            return ["python", "-P"]
        return [self._named_python, "-P"]

    def into_image(self, wildcards: Any) -> list[str]:
        """The words that put a trainer in its container, where Snakemake does not."""
        if not self.image or self.training_image(wildcards):
            return []
        return ["bash", "-c", f'exec {self._container_command()} "$@"', "-"]

    def light_environment(self, wildcards: Any) -> Path | None:
        return self._environment(environments.LIGHT)

    def training_environment(self, wildcards: Any, params: Any) -> Path | None:
        return self._environment(environments.CUDA if params.cuda else environments.CPU)

    def training_image(self, wildcards: Any) -> str | None:
        """None for several nodes: srun must start the containers, and is not in one."""
        return self.image if self._plan.config.runs[wildcards.run].training.nodes == 1 else None

    def needs_cuda(self, wildcards: Any, resources: Any) -> bool:
        """A param, as `conda` is not shown the resources. Snakemake records none that is."""
        device = self._plan.config.runs[wildcards.run].training.device
        if device != "auto" or not self._allows_conda:
            return device == "gpu"
        return environments.asks_for_gpu(dict(resources.items())) or self._runs_beside_a_gpu

    def start(self) -> None:
        """Once environments are built and images pulled, and before the first job."""
        self._building.close()
        inventory = inventory_command(self._named_python)
        with refusals():
            if self.image:
                remedy = "Check that containers run on this host, and `software.python`."
                check_software(f"{self._container_command()} {inventory}", self.image, remedy)
            elif self.modules:
                remedy = "Check the names with `module avail`, and `software.python`."
                command = EnvModules(*self.modules).shellcmd(f"[ $? = 0 ] && {inventory}")
                check_software(command, f"software.modules ({', '.join(self.modules)})", remedy)

    def _choose(self, allowed: set[DeploymentMethod]) -> DeploymentMethod | None:
        """A site's profile may allow several, which Snakemake would put inside one another."""
        order = [
            (DeploymentMethod.APPTAINER, self._named.image),
            (DeploymentMethod.ENV_MODULES, self._named.modules),
            (DeploymentMethod.CONDA, True),
            (DeploymentMethod.APPTAINER, True),
            (DeploymentMethod.ENV_MODULES, True),
        ]
        return next((method for method, usable in order if usable and method in allowed), None)

    def _use_conda(self) -> None:
        folder = self._settings.conda_prefix or environments.shared_folder(
            "conda", "--conda-prefix"
        )
        self._settings.conda_prefix = folder
        # Packages in ~/.local would be left out of an environment, and would override its own.
        os.environ["PYTHONNOUSERSITE"] = "1"
        shell.prefix(_ENVIRONMENT_FIRST)

    def _use_image(self) -> None:
        self.image = apptainer.find_image(self._named.image)
        if "://" in self.image and not self._settings.apptainer_prefix:
            self._settings.apptainer_prefix = environments.shared_folder(
                "images", "--apptainer-prefix"
            )
        devices = {run.training.device for run in self._plan.config.runs.values()}
        # Each node reads the workflow again, and so looks for a driver of its own.
        gpu = "gpu" in devices or ("auto" in devices and cuda.driver() is not None)
        given = self._settings.apptainer_args or ""
        self._settings.apptainer_args = apptainer.options(given, self._plan, gpu)

    def _use_modules(self) -> None:
        self.modules = self._named.modules
        if not self.modules:
            raise PotflowError(
                "--sdm env-modules: the config names no modules. "
                "Add `software: {modules: [NAME, ...]}`, with names from `module avail`."
            )
        shell.prefix(_STOP_UNLESS_LOADED)

    def _environment(self, file: Path) -> Path | None:
        if not self._prepared:
            self._prepared = True
            self._prepare()
        return None if self.image or self.modules else file

    def _prepare(self) -> None:
        """Not on creation: Snakemake sets all this up only once it builds its graph."""
        workflow, dag = self._workflow, self._workflow.dag_settings
        dag.rerun_triggers = set(dag.rerun_triggers) - {RerunTrigger.SOFTWARE_ENV}
        if self.image or self.modules:
            # That option calls no hook, and is how `potflow submit` gets the software ready.
            if "--conda-create-envs-only" in sys.argv:
                self.start()
        elif self._allows_conda:
            if not self._settings.conda_prefix:
                with refusals():
                    self._use_conda()
                workflow.persistence.conda_env_path = str(self._settings.conda_prefix)
            if self._may_build:
                folder = Path(workflow.persistence.conda_env_path)
                self._building.enter_context(environments.sole_builder(folder))

    @property
    def _allows_conda(self) -> bool:
        """Options such as --list-conda-envs add it after the Snakefile is read."""
        return DeploymentMethod.CONDA in self._settings.deployment_method

    @property
    def _may_build(self) -> bool:
        workflow = self._workflow
        # Without hooks `start` is not called, and other projects would wait for the whole run.
        no_hooks = workflow.execution_settings and workflow.execution_settings.no_hooks
        return workflow.is_main_process and not workflow.dryrun and not no_hooks

    @cached_property
    def _runs_beside_a_gpu(self) -> bool:
        # Never for a cluster, whose nodes must choose as the host did that built the environments.
        local = self._workflow.is_main_process and self._workflow.resource_settings.nodes is None
        return bool(local and (driver := cuda.driver()) and driver.gpus)

    @property
    def _named_python(self) -> str:
        return os.path.expanduser(self._named.python)  # noqa: PTH111 (Path drops a leading ./)

    def _container_command(self) -> str:
        """As Snakemake starts one."""
        image = singularity.Image(self.image, self._workflow.dag, is_containerized=False)
        image.pull()  # which also finds the program
        start = shlex.join([image.singularity.binary, "exec", "--home", str(Path.cwd())])
        return f"{start} {self._settings.apptainer_args} {shlex.quote(image.path)}"
