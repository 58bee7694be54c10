# Snakemake applies this by itself. It lets a killed run go on without a flag.
rerun-incomplete: true
