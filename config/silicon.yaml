# Silicon of Zuo et al. 2020 (BSD-3), from the repository
# materialsvirtuallab/mlearn. Write its training and test sets as extended XYZ to data/silicon/.
datasets:
  silicon:
    source: data/silicon/train.xyz
    test_sets: {test: data/silicon/test.xyz}

runs:
  silicon:
    dataset: silicon
    model: {name: pinet2, rank: 5, depth: 2, pi_nodes: [8]}
    training: {steps: 15000, batch_size: 1}
