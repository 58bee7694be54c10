# Every rule but train and evaluate. The versions are those of requirements.lock.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - ase==3.30.0
      - backports-zstd==1.9.0
      - google-crc32c==1.9.1
      - h5py==3.14.0
      - indexed-bzip2==1.7.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - pandas==3.1.2
      - psutil==7.2.2
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - requests==2.34.2
      - tqdm==4.70.2
      - urllib3==2.8.1
      - vesin==0.7.0
