import io

import av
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
    expected = np.pad(tone(440, 0.5), (0, len(samples) % 8000))  # Vorbis fills its last block
    np.testing.assert_allclose(samples, expected, atol=0.03)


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
        (b"plain words", "not readable"),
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


# Noise and then a tone, so that a variable bit rate is far from constant.
CLIP = np.float32([*np.random.default_rng(0).uniform(-0.5, 0.5, 16000), *tone(440, 3)])
CODECS = {
    "wav": "pcm_s16le",
    "w64": "pcm_s24le",
    "aiff": "pcm_s16be",
    "caf": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ipod": "aac",
    "adts": "aac",
    "ogg": "libopus",
    "webm": "libopus",
    "asf": "wmav2",
}


def encoded(container, samples=CLIP, **options):
    with av.open(file := io.BytesIO(), "w", container, options=options) as output:
        stream = output.add_stream(CODECS[container], 16000, layout="mono", bit_rate=48000)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def assert_is_the_clip(samples):
    assert len(samples) == pytest.approx(len(CLIP), abs=2400)
    assert np.abs(np.fft.rfft(samples[-20000:-4000])).argmax() == 440


@pytest.mark.parametrize("container", CODECS)
def test_a_container_is_read_whole_or_called_truncated(container):
    file = encoded(container)
    assert_is_the_clip(decode_audio(file, 16000))
    with pytest.raises(UnreadableItem, match="truncated"):
        decode_audio(file[: len(file) * 3 // 5], 16000)


@pytest.mark.parametrize("step", [1, -1])
def test_a_variable_rate_mp3_that_does_not_state_its_length(step):
    options = {"format": "MP3", "bitrate_mode": "VARIABLE", "compression_level": 0.1}
    soundfile.write(file := io.BytesIO(), CLIP[::step], 16000, **options)
    stated = file.getvalue()
    unstated = stated[stated.index(stated[:2], stated.index(b"Xing") + 156) :]
    assert_is_the_clip(decode_audio(unstated, 16000)[::step])


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav(size):
    file = bytearray(encoded("wav"))
    for place in (4, file.index(b"data") + 4):
        file[place : place + 4] = size.to_bytes(4, "little")
    np.testing.assert_allclose(decode_audio(bytes(file), 16000), CLIP, atol=1e-4)


@pytest.mark.parametrize("gains", [[1, -1], [1, 1, -1, -1], [0, 2], [1] * 10])
def test_channels_never_cancel(gains):
    channels = np.outer(CLIP, gains)
    soundfile.write(file := io.BytesIO(), channels, 16000, "FLOAT", format="WAV")
    for item in (channels, file.getvalue()):
        np.testing.assert_allclose(decode_audio(item, 16000), CLIP, atol=1e-6)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(encoded("wav"))
    with pytest.raises(UnreadableItem, match="not readable"):
        decode_audio(b"ffconcat version 1.0\nfile other.wav\n", 16000)
