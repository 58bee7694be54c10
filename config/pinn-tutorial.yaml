# The job of PiNN's QM9 tutorial, once with each optimizer: all 133,885 molecules, split 8:2.
# Ramakrishnan, Dral, Rupp and von Lilienfeld, Scientific Data 1, 140022 (2014).
datasets:
  qm9-whole:
    source:
      urls:
        - https://ndownloader.figshare.com/files/3195389
        - https://springernature.figshare.com/ndownloader/files/3195389
      sha256: 3a63848ac80691bdb8d41834b575afad345b9300d7a2db0c38adb7f6eaa8360c
    keys: {energy: U0}
    split: {train: 0.8, test: 0.2}

runs:
  adam:
    dataset: qm9-whole
    model: {name: pinet}
    training: {steps: 10000, batch_size: 100, optimizer: adam}
  soap:
    dataset: qm9-whole
    model: {name: pinet}
    training: {steps: 10000, batch_size: 100, optimizer: soap}
