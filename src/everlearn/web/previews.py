"""Pictures and clips for a browser. They are encoded anew, so no file is ever sent as it is."""

import io
import wave
from typing import Any

from everlearn.data.audio import decode_audio
from everlearn.data.images import decode_image

SIDE = 256
RATE, LONGEST_SECONDS = 32_000, 300


def thumbnail(item: Any) -> bytes:
    image, file = decode_image(item, SIDE), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(file, "JPEG", quality=85, comment=b"")
    return file.getvalue()


def clip(item: Any) -> bytes:
    samples, file = decode_audio(item, RATE)[: RATE * LONGEST_SECONDS], io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, RATE, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype("int16").tobytes())
    return file.getvalue()


PREVIEWS = {"image": (thumbnail, "image/jpeg"), "audio": (clip, "audio/wav")}
"""For each modality that has one, what makes the preview, and its media type."""
