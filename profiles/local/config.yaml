# One computer. Use it with `potflow run config.yaml --profile profiles/local`.
cores: all
# Let the other runs finish when one fails.
keep-going: true
# Start no more jobs at once than fit in this much memory:
# resources:
#   mem_mb: 16000
