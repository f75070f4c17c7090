import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import make_images
from PIL import Image

from everlearn import EverlearnError
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.data.scenarios import cut_into_tasks
from everlearn.data.splits import CLASS_SEED, class_names, deal


def png(shade):
    buffer = io.BytesIO()
    Image.new("L", (4, 4), shade).save(buffer, "PNG")
    return buffer.getvalue()


def shades(dataset):
    reader = Reader(dataset, decode_image)
    return {dataset.ids[row]: image.getpixel((0, 0))[0] for row, image in reader}, reader.skipped


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_shard(path, numbers, column="image", label="label", names=None):
    cells = [{"bytes": png(number), "path": None} for number in numbers]
    table = pa.table({column: cells, label: [number % 2 for number in numbers]})
    if names:
        described = {"info": {"features": {label: {"names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(described)})
    pq.write_table(table, path, row_group_size=7)


def test_a_messy_folder(tmp_path):
    folder = tmp_path / "Fotos [été] 1"
    litter = dict.fromkeys(["a/._x.jpg", "__MACOSX/a/x.jpg", ".DS_Store", "a/Thumbs.db"], png(9))
    good = {"b/deep/z.JPG": png(3), "a/y.png": png(2), "a/no-suffix": png(1)}
    bad = {"a/empty.jpg": b"", "a/torn.png": png(5)[:45], "a/notes.txt": b"hello"}
    write(folder, litter | good | bad)
    (folder / "b" / "loop").symlink_to(folder)
    dataset = open_data(folder)
    found, skipped = shades(dataset)
    assert list(found.items()) == [
        (str(folder / name), n) for n, name in enumerate(sorted(good), 1)
    ]
    assert [item.path for item in skipped] == [
        str(folder / "a/notes.txt"),
        str(folder / "a/empty.jpg"),
        str(folder / "a/torn.png"),
    ]
    assert list(dataset.labels) == ["a", "a", "a", "a", "b"]


def test_parquet_shards_by_glob_or_folder_with_selection(tmp_path):
    write_shard(tmp_path / "part-0.parquet", range(20), names=["even", "odd"])
    write_shard(tmp_path / "part-1.parquet", range(20, 50), names=["even", "odd"])
    for data in (tmp_path, f"{tmp_path}/part-*"):
        chosen = open_data(data).select([49, 3, 19, 20, 8])
        assert list(shades(chosen)[0].values()) == [3, 8, 19, 20, 49]
        assert chosen.labels == ["odd", "even", "odd", "even", "odd"]


def test_cifar100_by_name(tmp_path, monkeypatch):
    def download(repository, filename, repo_type):
        assert (repository, repo_type) == ("uoft-cs/cifar100", "dataset")
        return tmp_path / filename

    (tmp_path / "cifar100").mkdir()
    path = tmp_path / "cifar100/test-00000-of-00001.parquet"
    write_shard(path, [4, 5], "img", "fine_label", ["apple", "bed"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert open_data("cifar100", split="test").labels == ["apple", "bed"]
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: 1 / 0)
    with pytest.raises(EverlearnError, match="could not be downloaded"):
        open_data("cifar100")


def test_python_data_in_several_forms():
    pixels, labels = make_images(2, 2, seed=0)
    tensors = torch.utils.data.TensorDataset(torch.tensor(pixels), torch.tensor(labels))
    rows = [{"image": Image.fromarray(p), "label": n} for p, n in zip(pixels, labels, strict=True)]
    for data in ((pixels, labels), (list(pixels), list(labels)), tensors, rows):
        dataset = open_data(data)
        assert dataset.labels == ["0", "0", "1", "1"]
        assert np.array_equal([np.asarray(i) for _, i in Reader(dataset, decode_image)], pixels)
    with pytest.raises(EverlearnError, match="4 items came with 3 labels"):
        open_data((pixels, labels[:3]))


def test_missing_empty_and_broken_data(tmp_path):
    with pytest.raises(EverlearnError, match="Nothing found"):
        open_data(tmp_path / "absent")
    with pytest.raises(EverlearnError, match="holds no image"):
        open_data(tmp_path)
    write(tmp_path, {"x.parquet": b"PAR1"})
    with pytest.raises(EverlearnError, match="cannot be read as Parquet"):
        open_data(tmp_path)


def test_the_class_split_is_the_papers():
    torch.manual_seed(5)
    task_of = deal(100, 5, CLASS_SEED, "classes")
    for task, block in enumerate(torch.randperm(100).chunk(5)):
        assert (task_of[block] == task).all()


def test_numbers_sort_as_numbers():
    assert class_names(["10", "b", "9", None, "007", "a"]) == ["007", "9", "10", "a", "b"]


def test_uneven_classes_and_data():
    data = make_images(7, 2, seed=0)
    assert np.bincount(cut_into_tasks("class", data, data, 3, None).tasks).tolist() == [6, 4, 4]
    assert np.bincount(cut_into_tasks("data", data, data, 4, None).tasks).tolist() == [4, 4, 3, 3]
    with pytest.raises(EverlearnError, match="7 classes cannot fill 8 tasks"):
        cut_into_tasks("class", data, data, 8, None)


def test_one_domain_for_each_match(tmp_path, photos, other_photos):
    for domain in ("sketch", "art"):
        shutil.copytree(photos, tmp_path / domain / "train")
        shutil.copytree(other_photos, tmp_path / domain / "test")
    cut = cut_into_tasks("domain", f"{tmp_path}/*/train", f"{tmp_path}/*/test", None, None)
    assert cut.column_names == ["art", "sketch"]
    assert cut.tasks.tolist() == [0] * 48 + [1] * 48
    assert cut.test.columns.tolist() == [0] * 24 + [1] * 24
    (tmp_path / "art" / "test").rename(tmp_path / "art" / "elsewhere")
    shutil.copytree(other_photos, tmp_path / "toys" / "test")
    with pytest.raises(EverlearnError, match="--test has the domains sketch, toys"):
        cut_into_tasks("domain", f"{tmp_path}/*/train", f"{tmp_path}/*/test", None, None)


def test_a_stray_picture_does_not_hide_a_folders_shards(tmp_path):
    write_shard(tmp_path / "train.parquet", range(20))
    write(tmp_path, {"preview.png": png(1)})
    with pytest.raises(EverlearnError, match="holds both"):
        open_data(tmp_path)


def test_a_glob_that_ends_in_a_slash_matches_only_folders(tmp_path, photos):
    data = shutil.copytree(photos, tmp_path / "data")
    shutil.copy(data / "class0/000.png", data)
    assert [len(open_data(f"{data}/{pattern}")) for pattern in ("*/", "*")] == [48, 49]
