"""Decoded images, served by index from their file or from the device."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from everlearn.hardware import send
from everlearn.storage import damaged, read_tensors

INDEX = "index.safetensors"
LARGEST_IN_MEMORY = 64 << 20
BYTES_PER_COPY = 16 << 20


@dataclass(frozen=True)
class PixelFile:
    """N×side×side×3 bytes. Read rather than mapped, so memory does not grow with the file."""

    path: Path
    count: int
    side: int

    @classmethod
    def open(cls, folder: Path, rendering: str, index: dict[str, Tensor]) -> Self:
        file = cls(folder / f"{rendering}.rgb", len(index["aspects"]), int(index[rendering]))
        if not file.path.is_file() or file.path.stat().st_size != file.nbytes:
            raise damaged(file.path, ValueError(f"it should hold {file.nbytes} bytes"))
        return file

    @property
    def nbytes(self) -> int:
        return self.count * self.side**2 * 3

    def read(self, rows: np.ndarray) -> Tensor:
        pixels = np.empty((len(rows), self.side, self.side, 3), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for row, picture in zip(rows.tolist(), pixels, strict=True):
                file.seek(row * picture.nbytes)
                if file.readinto(picture.data) != picture.nbytes:
                    raise damaged(self.path, ValueError("it has been cut short"))
        return torch.from_numpy(pixels)

    def read_all(self, device: torch.device) -> Tensor:
        """A part at a time, so that the host need not hold what a GPU can."""
        pixels = torch.empty(self.nbytes, dtype=torch.uint8, device=device)
        with self.path.open("rb") as file:
            for part in pixels.split(BYTES_PER_COPY):
                part.copy_(torch.from_numpy(np.fromfile(file, np.uint8, len(part))))
        return pixels.view(-1, self.side, self.side, 3)


@dataclass
class Source:
    """Square uint8 pictures, N×side×side×3, and the width over height that each once had."""

    pixels: Tensor | PixelFile
    aspects: np.ndarray
    device: torch.device

    def __post_init__(self) -> None:
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[bytes, Future[Tensor]] = {}

    @classmethod
    def open(cls, folder: Path, rendering: str, device: torch.device, often: bool = False) -> Self:
        """Pictures that will be taken `often` are kept on the device, if they fit."""
        index = read_tensors(folder / INDEX)
        file = PixelFile.open(folder, rendering, index)
        on_gpu = device.type == "cuda"
        room = torch.cuda.mem_get_info(device)[0] / 4 if on_gpu else LARGEST_IN_MEMORY
        pixels = file.read_all(device) if often and file.nbytes < room else file
        return cls(pixels, index["aspects"].numpy(), device)

    def __len__(self) -> int:
        return len(self.aspects)

    def take(self, rows: np.ndarray, then: np.ndarray | None = None) -> Tensor:
        """The rows that will be wanted `then` are read in the background."""
        if isinstance(self.pixels, Tensor):
            return send(self.pixels.index_select(0, send(rows, self.pixels.device)), self.device)
        ready = self._ahead.pop(rows.tobytes(), None)
        pixels = ready.result() if ready else self.pixels.read(rows)
        if then is not None:
            self._ahead[then.tobytes()] = self._reader.submit(self.pixels.read, then)
        return send(pixels, self.device)
