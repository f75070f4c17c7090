import numpy as np
import pytest
import soundfile
from helpers import cosines
from tiny_models import tone

import everlearn
from everlearn.data.audio import decode_audio
from everlearn.data.dataset import Reader
from everlearn.data.opening import open_data
from everlearn.errors import UnreadableItem


@pytest.mark.parametrize(
    ("suffix", "rate"), [("WAV", 48000), ("flac", 44100), ("mp3", 22050), ("ogg", 8000)]
)
def test_any_format_rate_and_channel_count(tmp_path, suffix, rate):
    soundfile.write(tmp_path / f"a.{suffix}", np.outer(tone(440, 0.5, rate), [1.5, 0.5]), rate)
    samples = decode_audio(tmp_path / f"a.{suffix}", 16000)
    np.testing.assert_allclose(samples, tone(440, 0.5), atol=0.03)


@pytest.mark.parametrize("family", ["wav2vec2", "whisper", "ast"])
def test_one_tone_at_two_rates_gives_one_vector(model_folder, tmp_path, family):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(440, 0.5, 48000), [1, 1]), 48000)
    soundfile.write(tmp_path / "b.wav", tone(440, 0.5), 16000)
    soundfile.write(tmp_path / "c.wav", tone(2500, 0.5), 16000)
    stereo, mono, other = everlearn.load(model_folder(family)).encode(tmp_path)[:, None]
    assert 1 - cosines(stereo, mono) < min(0.01, 0.2 * (1 - cosines(other, mono)))


def test_arrays():
    stereo = (np.outer([1, 1], tone(440, 0.5, 8000)) * 32768).astype(np.int16)
    np.testing.assert_allclose(decode_audio((stereo, 8000), 16000), tone(440, 0.5), atol=0.01)


def test_long_clips_are_whole_and_short_ones_padded(model_folder, tmp_path):
    soundfile.write(tmp_path / "long.wav", tone(440, 3, 8000), 8000)
    assert len(decode_audio(tmp_path / "long.wav", 16000)) == 48000
    assert np.isfinite(everlearn.load(model_folder("wav2vec2")).encode([np.ones(3)])).all()


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (b"", "file is empty"),
        (b"RIFFjunk", "not readable"),
        (np.zeros(0), "clip is empty"),
        (np.full(9, np.nan), "NaN"),
    ],
)
def test_bad_clips_give_their_reason(item, reason):
    with pytest.raises(UnreadableItem, match=reason):
        decode_audio(item, 16000)


def test_one_clip_in_python_is_one_item():
    mono = tone(440, 0.5)
    for clip in (
        mono,
        np.outer(mono, [1, 1]),
        (mono, np.int64(16000)),
        [{"array": mono, "sampling_rate": 16000}],
    ):
        ((_, samples),) = Reader(open_data(clip, "audio"), lambda item: decode_audio(item, 16000))
        np.testing.assert_allclose(samples, mono)
