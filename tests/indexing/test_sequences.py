"""Random sequences of everything a user does, against a dictionary of what they should have."""

import io
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from PIL import Image
from pixel_encoder import pixel_encoder

import everlearn

NAMES = st.sampled_from([f"{letter}.png" for letter in "abcdef"])
LABELS = st.sampled_from(["x", "y", "z"])


def picture(number):
    pixels = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class User(RuleBasedStateMachine):
    """Pictures are numbers. An item is known by its picture, or by its key if it has one."""

    def __init__(self):
        super().__init__()
        self.home = Path(mkdtemp())
        (self.home / "photos").mkdir()
        self.folder, self.files, self.rows, self.count = self.home / "photos", {}, [*range(8)], 8
        self.labels, self.keyed, self.undoable = {0: None}, {}, []
        self.models = [pixel_encoder(0)]
        made = everlearn.index(self.models[0], [picture(0)], self.home / "index")
        self.index = everlearn.Index(made, self.models[0])
        self.add_table("rows")

    def teardown(self):
        shutil.rmtree(self.home)

    def new_picture(self):
        self.count += 1
        return self.count

    def found(self, keys):
        pictures = [picture(self.keyed.get(key, key)) for key in keys]
        return self.index.search(pictures, 1).results

    def add(self, data, keys):
        result = self.index.add(data)
        assert result.added == result.embedded == len(set(keys) - set(self.labels))
        self.labels = dict.fromkeys(keys) | self.labels
        assert self.index.add(data).count == 0

    def label(self, changes):
        self.undoable.append({key: self.labels[key] for key in changes})
        self.labels |= changes

    def new_label(self, stem):
        return f"{stem}{self.new_picture()}"

    @rule(name=NAMES)
    def save_and_add(self, name):
        self.files[name] = self.new_picture()
        (self.folder / name).write_bytes(picture(self.files[name]))
        self.add_folder()

    @precondition(lambda self: self.files)
    @rule(data=st.data(), name=NAMES)
    def move_file(self, data, name):
        old = data.draw(st.sampled_from(sorted(self.files)))
        (self.folder / old).replace(self.folder / name)
        self.files[name] = self.files.pop(old)

    @rule()
    def rename_folder(self):
        self.folder = self.folder.rename(self.home / f"photos{self.new_picture()}")

    @precondition(lambda self: self.files)
    @rule()
    def add_folder(self):
        self.add(self.folder, self.files.values())
        ids = [item.id for item in self.found(self.files.values())]
        assert ids == [str(self.folder / name) for name in self.files]

    @rule(data=st.data(), name=st.sampled_from(["rows", "export"]))
    def reorder(self, data, name):
        self.rows = data.draw(st.permutations([*self.rows[1:], self.new_picture()]))
        self.add_table(name)

    def add_table(self, name):
        table = self.home / f"{name}.parquet"
        pq.write_table(pa.table({"image": list(map(picture, self.rows))}), table)
        self.add(table, self.rows)

    @rule(key=st.sampled_from(["k1", "k2"]))
    def edit(self, key):
        self.keyed[key], table = self.new_picture(), self.home / "keyed.parquet"
        pq.write_table(pa.table({"id": [key], "image": [picture(self.keyed[key])]}), table)
        assert self.index.add(table).embedded == 1
        self.labels.setdefault(key, None)

    @precondition(lambda self: self.labels)
    @rule(data=st.data(), stem=LABELS)
    def relabel(self, data, stem):
        keys = data.draw(st.lists(st.sampled_from([*self.labels]), min_size=1, unique=True))
        self.index.relabel(label := self.new_label(stem), [item.id for item in self.found(keys)])
        self.label(dict.fromkeys(keys, label))

    @precondition(lambda self: len(self.labels) >= 8)
    @rule(stem=LABELS)
    def cluster_and_name(self, stem):
        self.index.cluster(count=2)
        members = zip(self.labels, self.found(self.labels), strict=True)
        keys = [key for key, item in members if item.cluster == 1 and self.labels[key] is None]
        label = self.new_label(stem)
        assert self.index.relabel(label, cluster=1).count == len(keys)
        self.label(dict.fromkeys(keys, label))

    @precondition(lambda self: any(self.undoable))
    @rule()
    def undo(self):
        self.undoable = list(filter(None, self.undoable))
        assert self.index.undo().count == len(self.undoable[-1])
        self.labels |= self.undoable.pop()

    @precondition(lambda self: len(self.labels) > 1)
    @rule(data=st.data())
    def remove(self, data):
        key = data.draw(st.sampled_from([*self.labels]))
        assert self.index.remove(self.found([key])[0].id).count == 1
        for labels in (self.labels, *self.undoable):
            labels.pop(key, None)

    @rule()
    def upgrade(self):
        self.models = [pixel_encoder(self.new_picture()), self.models[0]]
        assert self.index.upgrade(self.models[0]).projected == len(self.labels)

    @precondition(lambda self: len(self.models) > 1)
    @rule()
    def rollback(self):
        self.models.reverse()
        self.index.rollback(model=self.models[0])

    @invariant()
    def the_index_is_the_dictionary(self):
        found = self.found(self.labels)
        assert [item.label for item in found] == list(self.labels.values())
        assert [item.score for item in found] == pytest.approx([1] * len(found), abs=1e-3)
        assert len({item.id for item in found}) == len(self.labels) == len(self.index)


TestUser = User.TestCase
TestUser.settings = settings(max_examples=15, stateful_step_count=25)
