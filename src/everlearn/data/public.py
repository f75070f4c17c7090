"""Public data sets by name."""

from pathlib import Path
from typing import Literal

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset
from everlearn.data.memory import open_in_memory
from everlearn.data.parquet import ParquetTable
from everlearn.errors import EverlearnError, first_line

Split = Literal["train", "test"]


def cifar100(split: Split) -> Dataset:
    """Krizhevsky 2009, from the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download

    filename = f"cifar100/{split}-00000-of-00001.parquet"
    try:
        path = hf_hub_download("uoft-cs/cifar100", filename, repo_type="dataset")
    except Exception as error:  # the client's network errors share no base class
        raise EverlearnError(
            f"cifar100 could not be downloaded ({first_line(error)}). Check the connection, or "
            "pass a folder or Parquet files."
        ) from error
    return ParquetTable(Path(path)).open("image", Columns(label="fine_label"))


def digits(split: Split) -> Dataset:
    """The 8×8 handwritten digits that scikit-learn ships. Every fourth is for testing."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    rows = (np.arange(len(loaded.target)) % 4 == 0) == (split == "test")
    return open_in_memory((loaded.images[rows] / 16, loaded.target[rows]), "image", Columns())


PUBLIC_SETS = {"cifar100": cifar100, "digits": digits}
