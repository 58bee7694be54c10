"""What joins the package to Snakemake: job keys, the file layout and the stages."""
