"""Runs a LAMMPS input on a model, through `fix external`."""
