# potflow: from DFT data to a tested neural-network potential. docs/config.md has the settings.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# In a clone the package lies beside the rules, and need not be installed.
sys.path.insert(0, str(Path(workflow.basedir, "workflow")))

from potflow.config import NAME_PATTERN
from potflow.pipeline import layout
from potflow.pipeline.flow import Flow

flow = Flow(workflow)
software = flow.software


report: "workflow/rules/captions/workflow.rst"


wildcard_constraints:
    name="[0-9a-f]+",
    dataset=NAME_PATTERN,
    collection=NAME_PATTERN,
    cutoff="[0-9][0-9.e+-]*",
    size="[0-9][0-9.e+-]*",
    run=NAME_PATTERN,
    seed="[0-9]+",


rule all:
    input:
        flow.targets,


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/runs.smk"


onstart:
    software.start()


onsuccess:
    flow.say_results()


onerror:
    flow.say_failures()
