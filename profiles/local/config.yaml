# One computer. Use it with `potflow run config.yaml --profile profiles/local`.
# It uses all the cores that it may. For fewer:
# cores: 4
# Let the other runs finish when one fails.
keep-going: true
# Start no more jobs at once than fit in this much memory, or than there are GPUs for runs with
# `device: gpu`:
# resources:
#   mem_mb: 16000
#   gpu: 1
