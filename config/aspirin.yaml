# Aspirin of rMD17, split 01, by Christensen and von Lilienfeld (CC0).
# Copy the two files from the repository andersx/rmd17-npz to data/rmd17/.
datasets:
  aspirin:
    source: data/rmd17/rmd17_aspirin_train_01.npz
    test_sets: {test: data/rmd17/rmd17_aspirin_test_01.npz}
    units: {energy: kcal/mol, length: angstrom}
    split: {train: 950, validation: 50}

runs:
  aspirin:
    dataset: aspirin
    training: {minutes: 5}
