# A learning curve: three seeds at each of three training sizes. aspirin.yaml says where the data is.
datasets:
  aspirin:
    source: data/rmd17/rmd17_aspirin_train_01.npz
    test_sets: {test: data/rmd17/rmd17_aspirin_test_01.npz}
    units: {energy: kcal/mol, length: angstrom}
    split: {validation: 50}

runs:
  curve:
    dataset: aspirin
    seeds: [0, 1, 2]
    train_size: {sweep: [25, 150, 950]}
    model: {name: pinet2, depth: 2, pi_nodes: [8]}
    training: {steps: 3000, batch_size: 4, threads: 1}
