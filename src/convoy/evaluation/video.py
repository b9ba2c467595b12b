"""Records an episode as a GIF or an MP4, with no display."""

import io
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from convoy.adapters.build import EnvFactory
from convoy.config.schema import EvalConfig
from convoy.seeds import borrowed_globals
from convoy_envs.batch_env import BatchEnv
from convoy_envs.refusal import Refusal

PALETTE_FRAMES = 8  # that a GIF's colours are chosen from


def video_name(settings: EvalConfig) -> str:
    return f"policy.{settings.video_format}"


def check_recording(env_factory: EnvFactory, video_format: str) -> None:
    """Refuse now what would otherwise fail after training."""
    if video_format == "mp4" and not find_spec("imageio_ffmpeg"):
        raise Refusal("eval.video_format=mp4 needs an encoder. Run `pip install imageio-ffmpeg`, or use gif.")
    with borrowed_globals([0]), closing(env_factory.for_evaluation(1)) as env:
        env.reset([0])
        try:
            env.render()
        except Refusal as refusal:
            raise Refusal(f"{refusal} Or set eval.video=false.") from None


class VideoRecorder:
    """Keeps evenly spaced frames of an episode whose length is not known beforehand."""

    def __init__(self, folder: Path, settings: EvalConfig) -> None:
        self._file = folder / video_name(settings)
        self._fps, self._most_frames = settings.video_fps, settings.video_frames
        self._frames: list[bytes] = []  # as PNG, which takes a small part of the memory
        self._steps = 0
        self._stride = 1

    def watch(self, env: BatchEnv) -> None:
        """Call it before each step of the first copy's episode."""
        if self._steps % self._stride == 0:
            Image.fromarray(env.render()).save(png := io.BytesIO(), "PNG", compress_level=1)
            self._frames.append(png.getvalue())
            if len(self._frames) > self._most_frames:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._steps += 1

    def save(self) -> None:
        (self._save_gif if self._file.suffix == ".gif" else self._save_mp4)()

    def _save_gif(self) -> None:
        # With one palette for all frames, still areas do not flicker and compress well.
        samples = list(self._images(every=max(1, len(self._frames) // PALETTE_FRAMES)))
        width, height = samples[0].size
        sheet = Image.new("RGB", (width, height * len(samples)))
        for index, sample in enumerate(samples):
            sheet.paste(sample, (0, index * height))
        palette = sheet.quantize(255, Image.Quantize.MAXCOVERAGE)  # which keeps rare colours, such as a signal's
        frames = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in self._images())
        next(frames).save(self._file, save_all=True, append_images=frames, duration=1000 / self._fps, loop=0)

    def _save_mp4(self) -> None:
        import imageio_ffmpeg

        size = next(self._images()).size
        # H.264 needs even sides.
        with closing(imageio_ffmpeg.write_frames(str(self._file), size, fps=self._fps, macro_block_size=2)) as encoder:
            encoder.send(None)
            for image in self._images():
                encoder.send(image.tobytes())

    def _images(self, every: int = 1) -> Iterator[Image.Image]:
        """All of the first one's size."""
        size = Image.open(io.BytesIO(self._frames[0])).size
        return (Image.open(io.BytesIO(png)).convert("RGB").resize(size) for png in self._frames[::every])
