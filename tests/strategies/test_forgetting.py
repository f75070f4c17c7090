import shutil

import numpy as np
from helpers import TINY
from sklearn.datasets import load_digits
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import everlearn

SETTINGS = TINY | {
    "epochs": 6,
    "batch_size": 32,
    "freeze_statistics": False,  # so that neither update is made gentle
    "method_options": {"hidden": [], "width": 128},
    "views": {"crop_area": [0.6, 1], "flip": 0, "jitter": 0, "grey": 0},
}


def test_cassle_keeps_more_of_the_old_digits_than_fine_tuning(tmp_path, float32):
    digits = load_digits()
    images, is_old = (
        (digits.images * 15).astype(np.uint8)[..., None].repeat(3, 3),
        digits.target < 5,
    )
    old, labels, new = images[is_old], digits.target[is_old], images[~is_old][:128]

    def accuracy(run):
        """From only 15 labels, since any network reads digits given many."""
        vectors = everlearn.load(run).encode(old[256:656])
        vote = KNeighborsClassifier(1, metric="cosine")
        splits = ShuffleSplit(10, train_size=15, random_state=0)
        return 100 * cross_val_score(vote, vectors, labels[256:656], cv=splits).mean()

    first = everlearn.train(old[:256], tmp_path / "first", settings=SETTINGS).run
    kept = {}
    for strategy in ("finetune", "cassle"):
        run = shutil.copytree(first, tmp_path / strategy)
        everlearn.update(run, new, strategy=strategy, epochs=12, settings={"optimizer.lr": 0.005})
        kept[strategy] = accuracy(run)
    assert kept["finetune"] < accuracy(first) - 4
    assert kept["cassle"] > kept["finetune"] + 2
