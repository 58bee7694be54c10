# All of QM9, from its publisher, less the 3,054 molecules that failed its geometry check.
# Ramakrishnan, Dral, Rupp and von Lilienfeld, Scientific Data 1, 140022 (2014).
datasets:
  qm9:
    source:
      urls:
        - https://ndownloader.figshare.com/files/3195389
        - https://springernature.figshare.com/ndownloader/files/3195389
      sha256: 3a63848ac80691bdb8d41834b575afad345b9300d7a2db0c38adb7f6eaa8360c
    exclude:
      urls:
        - https://ndownloader.figshare.com/files/3195404
        - https://springernature.figshare.com/ndownloader/files/3195404
      sha256: 3aa5115d540b356de94791d4a74c3bf1ed91c469ecf52a4f5d7cc0506fe02e24
    keys: {energy: U0}

runs:
  qm9:
    dataset: qm9
    model: {name: pinet}
    training: {steps: 10000, batch_size: 100}
