"""From unlabelled data to a classifier: few labels, unknown kinds, wrong labels and copies.

python benchmarks/labelling.py few DATA WORK steel|banking
python benchmarks/labelling.py unknown DATA WORK steel|clinc
python benchmarks/labelling.py flipped DATA WORK steel|banking
python benchmarks/labelling.py copies DATA WORK steel|photos
python benchmarks/labelling.py scale DATA WORK 100000

DATA holds neu/, banking77/, clinc/ and pacs/. Runs and indexes stay in WORK for the next command.
"""

import csv
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import everlearn

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
SETS = {  # model, items, suggested labels
    "steel": (RESNET, "neu/{}", 12),
    "photos": (RESNET, "pacs/photo/{}", 35),
    "banking": (MINILM, "banking77/{}.csv", 385),
    "clinc": (MINILM, "clinc/{}.csv", 750),
}


def read(data, name, part):
    path = data / SETS[name][1].format(part)
    if path.is_dir():
        files = sorted(path.glob("*/*"))
        return list(map(str, files)), np.array([file.parent.name for file in files])
    with path.open(newline="", encoding="utf-8") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    return list(texts), np.array(labels)


def pile(work, name, items, tag=""):
    """An index without labels, whose ids are row numbers, of an encoder trained on `items`."""
    run, folder = work / f"{name}{tag}-run", work / f"{name}{tag}-index"
    column = "text" if SETS[name][0] == MINILM else "image"
    rows = [{"id": row, column: item} for row, item in enumerate(items)]
    if not run.exists():
        everlearn.train(rows, run, backbone=SETS[name][0])
    if not folder.exists():
        everlearn.index(run, rows, folder)
    index = everlearn.Index(folder)
    clear(index)
    return index


def clear(index):
    if labelled := [item.id for item in index.items(where="label NOTNULL").items]:
        index.relabel(None, labelled)


def label(index, rows, truth):
    rows = np.array(rows, int)
    for name in np.unique(truth[rows]):
        index.relabel(name, rows[truth[rows] == name].tolist())


def label_suggested(index, truth, count, rounds=1):
    clear(index)
    for part in np.array_split(range(count), rounds):
        label(index, [int(item.id) for item in index.suggest(len(part)).items], truth)


def score(predictions, truth):
    """Accuracy, calibration error in 15 equal bins, and the share called unknown."""
    right = np.array([p.label for p in predictions]) == truth
    confidence = np.array([p.confidence for p in predictions])
    gaps = np.bincount((15 * confidence).astype(int).clip(max=14), confidence - right)
    return right.mean(), np.abs(gaps).sum() / len(right), np.mean([p.unknown for p in predictions])


def report(title, scores):
    print("{}: accuracy {:.2%}, calibration error {:.3f}, unknown {:.1%}".format(title, *scores))


def few(data, work, name):
    (items, truth), (test, answers) = read(data, name, "train"), read(data, name, "test")
    index, (model, _, count) = pile(work, name, items), SETS[name]
    for rounds in (1, 4):
        label_suggested(index, truth, count, rounds)
        report(f"{count} suggested in {rounds}", score(index.classify(test).predictions, answers))
    if model == RESNET:
        blanks = [Image.new("L", (200, 200), shade) for shade in (0, 128, 255)]
        print("Blank:", [(p.unknown, p.confidence) for p in index.classify(blanks).predictions])
    groups = index.cluster().clusters
    members = [[int(item.id) for item in index.items(cluster=g.number).items] for g in groups]
    pure = sum(np.unique(truth[rows], return_counts=True)[1].max() for rows in members)
    print(f"{len(groups)} clusters, named by majority, label {pure / len(truth):.1%} rightly")
    if not (kept := work / f"{name}-plain.npy").exists():
        np.save(kept, normalize(everlearn.load(model).encode(items + test)))
    known, asked = np.split(np.load(kept), [len(items)])
    draws = [np.random.default_rng(seed).permutation(len(items))[:count] for seed in range(10)]
    for strength in (1, 100):
        fits = [LogisticRegression(C=strength).fit(known[rows], truth[rows]) for rows in draws]
        control = np.mean([fit.score(asked, answers) for fit in fits])
        print(f"Random labels, logistic regression (C = {strength}), plain vectors: {control:.2%}")


def unknown(data, work, name):
    (items, truth), (test, answers) = read(data, name, "train"), read(data, name, "test")
    if name == "clinc":
        strangers, strange_labels = read(data, name, "oos_test")
        test, answers = test + strangers, np.r_[answers, strange_labels]
    results = {"All labels": [], "Suggested labels": []}
    for held_out in sorted(set(answers) - set(truth)) or sorted(set(truth)):
        rows, is_strange = np.flatnonzero(truth != held_out), answers == held_out
        index = pile(work, name, [items[row] for row in rows], f"-without-{held_out}")
        vectors = index.encoder.encode(test)  # once, for both sets of labels
        for title, found in results.items():
            if title == "All labels":
                label(index, range(len(rows)), truth[rows])
            else:
                label_suggested(index, truth[rows], SETS[name][2])
            predictions = np.array(index.searcher().classify(test, vectors))
            area = roc_auc_score(is_strange, [p.novelty for p in predictions])
            caught = np.mean([p.unknown for p in predictions[is_strange]])
            found.append([*score(predictions[~is_strange], answers[~is_strange]), area, caught])
            print(held_out, title, np.round(found[-1], 3), flush=True)
    for title, found in results.items():
        *scores, area, caught = np.mean(found, 0)
        report(f"{title}, known kinds", scores)
        print(f"  Unseen: AUROC {area:.3f}, unknown {caught:.1%}")


def flipped(data, work, name):
    """cleanlab gets five-fold predictions of a logistic regression on the index's vectors."""
    from cleanlab.filter import find_label_issues

    (items, truth), rng = read(data, name, "train"), np.random.default_rng(0)
    index, (names, given) = pile(work, name, items), np.unique(truth, return_inverse=True)
    wrong = rng.permutation(len(items))[: len(items) // 20]
    given[wrong] = (given[wrong] + rng.integers(1, len(names), len(wrong))) % len(names)
    label(index, range(len(items)), names[given])
    vectors = index.encoder.encode(items)

    def cleanlab(strength):
        model = LogisticRegression(C=strength, max_iter=1000)
        chances = cross_val_predict(model, vectors, given, method="predict_proba")
        return find_label_issues(
            given, chances, return_indices_ranked_by="self_confidence", n_jobs=1
        )

    for title, find in {
        "audit": lambda: [int(s.id) for s in everlearn.audit(index).suspect_labels],
        "cleanlab, C = 1": lambda: cleanlab(1),
        "cleanlab, C = 10": lambda: cleanlab(10),
    }.items():
        started = time.perf_counter()
        found, ranks = find(), np.zeros(len(items))
        seconds, hits = time.perf_counter() - started, np.isin(found, wrong).sum()
        ranks[found] = np.arange(len(found), 0, -1)
        average = average_precision_score(np.isin(np.arange(len(items)), wrong), ranks)
        print(
            f"{title}: recall {hits / len(wrong):.1%}, precision {hits / len(found):.1%}, "
            f"average precision {average:.3f}, {seconds:.2f} s"
        )


def copies(data, work, name):
    """200 images are saved again at 40 to 90% of their size, and a JPEG quality of 30 to 90."""
    items, rng = read(data, name, "train")[0], np.random.default_rng(1)
    with TemporaryDirectory() as scratch:
        index, planted = shutil.copytree(pile(work, name, items), f"{scratch}/index"), []
        for row in rng.permutation(len(items))[:200]:
            image, scale = Image.open(items[row]), rng.uniform(0.4, 0.9)
            small = image.resize([round(scale * side) for side in image.size])
            small.save(file := f"{scratch}/{row}.jpg", quality=int(rng.integers(30, 91)))
            planted.append((str(row), file))
        everlearn.add(index, [file for _, file in planted])
        groups = everlearn.audit(index).duplicates
    hits = sum(any(set(pair) <= set(group) for group in groups) for pair in planted)
    pairs = sum(len(group) * (len(group) - 1) // 2 for group in groups)
    print(f"Recall {hits / len(planted):.1%}, precision {hits / pairs:.1%} of {pairs} pairs")


def scale(data, work, count):
    """Seconds on synthetic vectors of 384, in one process."""
    import resource

    from search import synthetic_index

    with TemporaryDirectory() as scratch:
        index = synthetic_index(Path(scratch), int(count))
        query = index.searcher().vectors.values[:1]

        def relabel_and_classify(name):
            index.relabel(name, [item.id for item in chosen[int(name) :: 2]])
            index.searcher().classify([""], query)

        def timed(title, work):
            started, result = time.perf_counter(), work()
            print(f"{title}: {time.perf_counter() - started:.2f} s", flush=True)
            return result

        chosen = timed("First suggest", lambda: index.suggest(100).items)
        timed("Relabel and classify", lambda: relabel_and_classify("0"))
        timed("Again", lambda: relabel_and_classify("1"))
        timed("Next suggest", index.suggest)
        timed("Audit", index.audit)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    command, data, work, name = sys.argv[1:]
    Path(work).mkdir(parents=True, exist_ok=True)
    globals()[command](Path(data).absolute(), Path(work), name)
