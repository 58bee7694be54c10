# Silicon of Zuo et al. 2020 (BSD-3), from the repository
# materialsvirtuallab/mlearn. Write its training and test sets as extended XYZ to data/silicon/.
datasets:
  silicon:
    source: data/silicon/train.xyz
    test_sets: {test: data/silicon/test.xyz}
