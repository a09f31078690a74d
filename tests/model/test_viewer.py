"""The viewer, with tiny random models of two families."""

import numpy as np
import pytest
import torch

from storyqa.features.encoders.pretrained import load_chat_model
from storyqa.features.faults import UserError
from storyqa.model.ready.look import Look
from storyqa.model.ready.viewer import Viewer
from tests.tiny import write_viewer

CPU = torch.device("cpu")
FRAMES = list(np.random.default_rng(0).integers(0, 256, (3, 64, 96, 3), np.uint8))
LOOK = Look(["At 0:01", FRAMES[0], "a line", FRAMES[1]], "Who?", ["Cy", "Ann Lee", "Bo"])


@pytest.fixture(scope="module", params=["smolvlm", "qwen3_vl"])
def parts(request, tmp_path_factory):
    folder = write_viewer(tmp_path_factory.mktemp("viewer"), request.param)
    return load_chat_model(folder, "encoders.viewer", torch.float32)


def test_shared_work_gives_the_scores_of_whole_prompts(parts):
    quick, plain = Viewer(*parts), Viewer(*parts)
    assert quick.shares_work
    plain.shares_work = False
    torch.testing.assert_close(quick(LOOK, CPU), plain(LOOK, CPU), atol=1e-4, rtol=1e-4)
    other = LOOK._replace(content=["At 0:01", FRAMES[2], "a line", FRAMES[1]])
    assert not torch.allclose(quick(other, CPU), quick(LOOK, CPU), atol=1e-4)


def test_the_order_of_options_changes_nothing(parts):
    viewer = Viewer(*parts)
    backwards = viewer(LOOK._replace(options=LOOK.options[::-1]), CPU)
    torch.testing.assert_close(backwards.flip(0), viewer(LOOK, CPU))


def test_a_frame_is_encoded_once_for_all_questions(parts):
    viewer, tower, passes = Viewer(*parts), parts[0].get_encoder("image"), []
    with tower.register_forward_hook(lambda *_: passes.append(1)):
        viewer(LOOK, CPU)
        viewer(Look([FRAMES[1], FRAMES[2], FRAMES[0].copy()], "Why?", ["a", "b"]), CPU)
    assert len(passes) == 3


def test_a_marker_in_a_users_text_stays_text(parts):
    markers = "<image> <|image_pad|> \0"
    look = Look([markers, FRAMES[0]], markers, [markers, "{{ 1 }}"])
    assert Viewer(*parts)(look, CPU).exp().sum() == pytest.approx(1)


def test_a_model_of_text_alone_is_refused(encoders):
    with pytest.raises(UserError, match="cannot chat about pictures"):
        load_chat_model(encoders / "text", "encoders.viewer", torch.float32)
