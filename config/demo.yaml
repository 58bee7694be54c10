# 4,000 molecules of QM9 and a short run of PiNet. It needs no network.
# Paths are relative to the folder that the workflow runs in.
datasets:
  demo:
    source: config/demo/qm9-demo.tar.bz2  # a file, a folder, a glob, {urls: ...}, or a list
    keys: {energy: U0}
    split: {train: 0.8, validation: 0.1, test: 0.1, seed: 0}

runs:
  demo:
    dataset: demo
    seeds: [0]
    model: {name: pinet, cutoff: 4.0}
    training:
      steps: 1000
      batch_size: 32
