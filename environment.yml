# From the repository's root: micromamba create -f environment.yml && micromamba activate fewscans
name: fewscans
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - charset-normalizer
  - filelock
  - h5py
  - ipykernel<7
  - ipywidgets>=8.1
  - jinja2
  - jupyterlab>=4.2
  - matplotlib-base>=3.9
  - monai>=1.5,<1.7
  - nbformat
  - nibabel>=5.2
  - nilearn>=0.13
  - numpy>=2.0
  - openpyxl
  - pandas>=2.2
  - papermill>=2.6
  - pooch
  - psutil
  - pydantic>=2.8
  - pytorch>=2.11,<2.16
  - pyyaml
  - safetensors
  - scikit-learn>=1.6
  - scipy>=1.15
  - seaborn>=0.13
  - submitit>=1.5
  - tensorboard
  - threadpoolctl
  - tqdm
  - umap-learn>=0.5.7
  # Tests
  - hypothesis
  - mypy
  - nbval
  - pytest
  - pytest-xdist
  - pytorch-metric-learning
  - ruff
  - pip
  - pip:
      - --editable . # also brings XGBoost from PyPI, as a small CPU build
