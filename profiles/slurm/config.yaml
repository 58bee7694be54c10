# A SLURM cluster. It works as it is where there is a default partition and no account is needed.
#   potflow run config.yaml --profile profiles/slurm     stays in the foreground
#   potflow submit config.yaml                           lets you log out
executor: slurm

default-resources:
  # EDIT: take the `#` off the lines that your cluster needs.
  # slurm_account: my-project
  # slurm_partition: cpu
  # gpu_partition: gpu     # for the jobs that get a GPU
  # gpu_model: a100        # likewise
  # gpu: 1                 # gives one to training and evaluation, unless a run has `device: cpu`

# Each job is sized by its input, within its partition's limits. To overrule that:
# set-resources:
#   train: {runtime: 240, mem_mb: 16000}

# The most jobs in the queue at once, and the most cores for the small ones that skip it.
jobs: 50
local-cores: 2
keep-going: true
# For a job that ran out of memory or time. With `potflow run` and `potflow submit`, training
# whose checkpoint advanced uses up none.
retries: 3
# Seconds for which a shared file system may hide a new file.
latency-wait: 60
# squeue needs no accounting database.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
