"""The samples in a sound file, through FFmpeg, and whether they are all there."""

import os
import struct
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from everlearn.errors import UnreadableItem

# FFmpeg also opens playlists, by fetching what they name, so the containers are listed.
CONTAINERS = "wav,w64,flac,mp3,ogg,aiff,caf,au,mov,aac,asf,amr,wv,matroska,nistsphere"
MOST_HOURS = 6
TRUNCATED = "the file is truncated or damaged; copy or export it again"
PADDING_SECONDS = 0.1
"""How far a codec's padding can put a stated length from the true one."""
SIZE_FIELDS = {b"RIFF": "<4xI", b"RF64": "<20xQ", b"riff": "<16xQ"}
"""Where WAV and its 64-bit forms state the file's size."""
UNKNOWN_SIZES = range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32), range(2**62, 2**64)
"""What recorders state instead when they write to a stream."""
LARGEST_OGG_PAGE = 2**16


class Block(NamedTuple):
    """About a second of sound."""

    samples: np.ndarray
    """Samples by channels, in -1..1."""
    rate: float


def check_duration(seconds: float) -> None:
    if seconds > MOST_HOURS * 3600:
        raise UnreadableItem(f"it is over {MOST_HOURS} hours long; split it")


def read_blocks(file: BinaryIO) -> Iterator[Block]:
    """Decode a file to its end. One that is not whole raises, perhaps after its last block."""
    import av

    _check_size(file)
    try:
        options = {"format_whitelist": CONTAINERS}
        with av.open(file, "r", container_options=options) as container:
            for (_, _, rate), frames in groupby(_frames(container), _form):
                to_floats = av.AudioResampler("flt", frame_size=rate)
                for frame in chain(frames, [None]):
                    for block in to_floats.resample(frame):
                        yield Block(block.to_ndarray().reshape(block.samples, -1), rate)
    except av.FFmpegError:
        raise UnreadableItem(
            "not readable as sound: it is truncated, damaged, or not in a supported format"
        ) from None


def _form(frame: Any) -> tuple[str, str, int]:
    """What can change part of the way through files that were joined."""
    return frame.format.name, frame.layout.name, frame.sample_rate


def _frames(container: Any) -> Iterator[Any]:
    import av

    if (tracks := len(container.streams.audio)) != 1:
        raise UnreadableItem(f"it has {tracks} sound tracks; save one in each file")
    stream = container.streams.audio[0]
    stated, seconds, failures = _stated_seconds(container, stream), 0.0, 0
    check_duration(stated)
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            failures += 1
            continue
        for frame in frames:
            check_duration(seconds := seconds + frame.samples / frame.sample_rate)
            yield frame
    # A tag among the packets fails to decode too, though no sound is missing.
    most_tags = 2 + seconds / 10 if stated or container.format.name == "mp3" else 0
    if failures > most_tags or seconds < stated - PADDING_SECONDS:
        raise UnreadableItem(TRUNCATED)


def _stated_seconds(container: Any, stream: Any) -> float:
    """The length that the header gives, or 0 where FFmpeg only estimates one from the bit rate."""
    name, codec = container.format.name, stream.codec_context
    has_xing_frame = bool(stream.start_time)  # only that frame tells of a delay
    if name in ("aac", "amr") or (name == "mp3" and not has_xing_frame) or codec is None:
        return 0
    if name == "caf" and codec.name.startswith("pcm"):
        return stream.frames / codec.sample_rate
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0


def _check_size(file: BinaryIO) -> None:
    """Refuse a WAV or Ogg file that was cut off, which FFmpeg would take for a shorter one."""
    head, size = file.read(32).ljust(32, b"\0"), file.seek(0, os.SEEK_END)
    if not size:
        raise UnreadableItem("the file is empty")
    if field := SIZE_FIELDS.get(head[:4]):
        (stated,) = struct.unpack_from(field, head)
        # Writers differ on whether the header counts.
        if stated > size + 64 and not any(stated in sizes for sizes in UNKNOWN_SIZES):
            raise UnreadableItem(TRUNCATED)
    if head.startswith(b"OggS"):
        file.seek(max(0, size - LARGEST_OGG_PAGE))
        page = file.read().rpartition(b"OggS")[2]
        segments = sum(page[22:23])  # their count, then the size of each, then their content
        if len(page) < 23 + segments + sum(page[23 : 23 + segments]):
            raise UnreadableItem(TRUNCATED)
    file.seek(0)
