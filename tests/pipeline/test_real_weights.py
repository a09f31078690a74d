"""The default models, downloaded as a user's are, on a film in which the answers are plain."""

import json
import os
import subprocess
import sys

import numpy as np
from huggingface_hub.constants import HF_HUB_CACHE
from PIL import Image, ImageDraw

from tests.support import write_video

SHAPES = {"red": "ellipse", "blue": "rectangle", "green": "ellipse"}
LINES = ["I hid the key under the piano.", "The ferry leaves at dawn.", "Mind the wet paint."]
QUESTIONS = """question,option_a,option_b,option_c,answer
Where is the key hidden?,in a drawer,under the piano,on the ferry,B
What is on screen when we hear that the ferry leaves?,a red circle,a green circle,a blue square,C
What is shown last?,a green circle,a red circle,a blue square,A
Which of these is not shown?,a red circle,a brown horse,a blue square,B
"""


def picture(colour):
    image = Image.new("RGB", (224, 224), "white")
    getattr(ImageDraw.Draw(image), SHAPES[colour])((40, 40, 184, 184), colour)
    return np.asarray(image)


def test_the_thorough_model_joins_lines_and_pictures(tmp_path):
    film = write_video(tmp_path / "a.mp4", [picture(one) for one in SHAPES for _ in range(8)], 1)
    times = [f"00:00:{8 * n + 3:02},000 --> 00:00:{8 * n + 5:02},000" for n in range(len(LINES))]
    cues = [f"1\n{time}\n{line}\n" for time, line in zip(times, LINES, strict=True)]
    (tmp_path / "a.srt").write_text("\n".join(cues))
    (tmp_path / "asked.csv").write_text(QUESTIONS)
    # The other tests are offline and on one thread.
    changed = {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": HF_HUB_CACHE}
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | changed
    words = ["ask", film, "--questions", "asked.csv", "--json", "--set", "ready.viewer_frames=1"]
    command = [sys.executable, "-m", "storyqa.pipeline", *words]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout)["answers"]
    assert [one["prediction"] for one in answers] == [1, 2, 0, 1]
    assert min(max(one["probabilities"]) for one in answers) > 0.7
