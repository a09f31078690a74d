import json
import shutil
import threading

import numpy as np
import pytest
import sentencepiece
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.transforms import functional

from storyqa.features import records
from storyqa.features.encoders import resnet
from storyqa.features.encoders.detector import PersonDetector
from storyqa.features.encoders.families import IMAGENET_MEAN, IMAGENET_STD
from storyqa.features.encoders.image import ImageEncoder
from storyqa.features.encoders.precision import without_tf32
from storyqa.features.encoders.pretrained import Tokenizer, load_frozen, load_tokenizer
from storyqa.features.encoders.resnet import _Winograd
from storyqa.features.encoders.text import SentenceEncoder, TextTower
from storyqa.features.faults import UserError
from storyqa.features.media import frames
from storyqa.features.pictures import picture_record, stored_vectors
from storyqa.features.records import Box, Frame, Shot
from tests.tiny import SMALL, reader_network, write_clip

CPU = torch.device("cpu")


@pytest.fixture
def picture(tmp_path):
    pixels = np.random.default_rng(0).integers(255, size=(60, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.jpg")
    return Image.open(tmp_path / "a.jpg")


def encode(location, root, *rects, source="a.jpg"):
    frame = Frame(source, 0, tuple(map(Box, rects)))
    return ImageEncoder(location, 32, CPU, torch.float32)(root, [frame])[0]


def test_the_tuned_resnet_equals_torchvisions_on_clamped_whole_boxes(tmp_path, picture):
    torch.manual_seed(0)
    plain = ResNet(Bottleneck, [1, 2, 1, 1])
    plain(torch.rand(4, 3, 32, 32))  # gives the batch norms statistics of their own
    torch.save(plain.state_dict(), tmp_path / "weights.pth")
    plain.fc = torch.nn.Identity()
    crops = [picture.crop((0, 5, 30, 60)), picture, picture]
    pixels = torch.stack([functional.to_tensor(functional.resize(c, [32, 32])) for c in crops])
    expected = plain.eval()(functional.normalize(pixels, IMAGENET_MEAN, IMAGENET_STD))
    found = encode(tmp_path / "weights.pth", tmp_path, (-1, 5, 30, 99), None, (90, 0, 99, 9))
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def test_a_transformers_encoder_has_its_own_preprocessing_and_width(tmp_path, picture):
    sizes = {**SMALL, "intermediate_size": 64}
    vision = {**sizes, "image_size": 48, "patch_size": 16}
    config = transformers.SiglipConfig(text_config=sizes, vision_config=vision)
    model = transformers.SiglipModel(config).eval()
    processor = transformers.SiglipImageProcessor(size={"height": 48, "width": 48})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "siglip")
    expected = model.vision_model(**processor(picture, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(
        encode(tmp_path / "siglip", tmp_path, None), expected.detach(), atol=0.02
    )


def test_what_is_no_image_encoder_is_refused(tmp_path, encoders):
    torch.save({"code": print}, tmp_path / "unsafe.pth")
    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pth")
    for location in (tmp_path / "unsafe.pth", tmp_path / "other.pth", encoders / "text"):
        with pytest.raises(UserError, match=r"encoders\.image"):
            ImageEncoder(location, 32, CPU, torch.float32)


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_grey_and_cmyk_frames_are_ordinary(tmp_path, encoders, mode):
    for name, own in (("a.jpg", "RGB"), ("b.jpg", mode)):
        Image.new("RGB", (40, 40), (90, 90, 90)).convert(own).save(tmp_path / name)
    found = (
        encode(encoders / "resnet.safetensors", tmp_path, None, source=s)
        for s in ("a.jpg", "b.jpg")
    )
    np.testing.assert_allclose(*found, atol=0.02)


def test_an_oversized_frame_is_refused(tmp_path, picture, monkeypatch):
    monkeypatch.setattr(records, "MAX_PIXELS", 1000)
    (fault,) = frames.read_frames(tmp_path, [Frame("a.jpg", 0, ())])
    assert "80x60 is over the limit" in fault.problem


def test_vectors_too_large_for_float16_are_stored_all_the_same():
    vectors = np.array([[3e8, -1e7]], np.float32)  # as a random ResNet-152 gives
    record = picture_record(Shot("s", "s", (Frame("a.jpg", 0, (Box(),)),)), "", vectors)
    np.testing.assert_allclose(stored_vectors(*record), vectors, rtol=1e-3)


def test_special_tokens_in_a_subtitle_are_text(encoders):
    tokenize = Tokenizer(encoders / "text")
    assert tokenize.markers == (0, 2)
    assert min(tokenize(["a </s> b <mask> <pad>"])[0]) > 4


@pytest.mark.parametrize(
    ("architecture", "mean"),
    [
        ("resnetblur18", IMAGENET_MEAN),
        ("resnetaa34d", IMAGENET_MEAN),
        ("resnet18", (0.5, 0.4, 0.1)),
    ],
)
def test_timm_builds_its_models_and_says_how_to_preprocess(tmp_path, picture, architecture, mean):
    stated = {"mean": mean, "std": (0.3, 0.2, 0.1), "interpolation": "bicubic"}
    stated["std"] = IMAGENET_STD if mean == IMAGENET_MEAN else stated["std"]
    model = timm.create_model(architecture, pretrained_cfg_overlay=stated, zero_init_last=False)
    save_for_hf(model.eval(), tmp_path / "timm", safe_serialization=True)
    pixels = functional.to_tensor(picture.resize((32, 32), Image.Resampling.BICUBIC))
    model.reset_classifier(0)
    expected = model(functional.normalize(pixels, mean, stated["std"])[None]).detach()
    for location in (tmp_path / "timm", tmp_path / "timm/model.safetensors"):
        np.testing.assert_allclose(encode(location, tmp_path, None), expected, 1e-3, 1e-3)


def test_a_private_operator_that_is_wrong_is_not_used(tmp_path, encoders, picture, monkeypatch):
    expected = encode(encoders / "resnet.safetensors", tmp_path, None)
    assert resnet.onednn_convolution_works() or not torch.backends.mkldnn.is_available()
    monkeypatch.setattr(resnet._Convolution, "added_to", lambda _, residual, rows: residual)
    monkeypatch.setattr(
        resnet, "onednn_convolution_works", resnet.onednn_convolution_works.__wrapped__
    )
    found = encode(encoders / "resnet.safetensors", tmp_path, None)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_resnet_in_lower_precision_keeps_its_first_blocks_exact(dtype):
    """The error with pretrained weights is in `make bench BENCH=precision`."""
    torch.manual_seed(0)
    weights, pixels = ResNet(Bottleneck, [3, 3, 1, 1]).state_dict(), torch.randn(2, 3, 32, 32)
    exact, lowered = (resnet.TunedResNet(weights, CPU, own) for own in (torch.float32, dtype))
    with torch.no_grad():
        assert torch.equal(exact.early(pixels), lowered.early(pixels))
        assert (exact(pixels) - lowered(pixels)).norm() < 0.015 * exact(pixels).norm()
        assert torch.equal(lowered(pixels)[:1], lowered(pixels[:1])) or dtype == torch.float16


def test_detrs_tuned_backbone_gives_its_own_outputs(tmp_path, picture):
    torch.manual_seed(0)
    backbone = transformers.TimmBackboneConfig(backbone="resnet18", out_indices=[4])
    shape = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 3}
    config = transformers.DetrConfig(backbone_config=backbone, id2label={0: "person"}, **shape)
    plain = transformers.DetrForObjectDetection(config).eval()
    for part in (plain, transformers.DetrImageProcessor()):
        part.save_pretrained(tmp_path / "detr")
    tuned, pixels = PersonDetector(tmp_path / "detr", CPU, torch.float32), torch.randn(1, 3, 64, 96)
    assert any(isinstance(module, resnet.TunedResNet) for module in tuned.network.modules())
    with torch.no_grad():
        found, expected = (net(pixels).encoder_last_hidden_state for net in (tuned.network, plain))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_siglip_pools_each_region_from_its_own_patches(ready, tmp_path, picture):
    encoder = ImageEncoder(ready.parent / "siglip", 32, CPU, torch.float32)
    whole, tower, seen = [Frame("a.jpg", 0, (Box(None),))], encoder.network.model, []
    tower.register_forward_hook(lambda _, __, output: seen.append(output.last_hidden_state))
    ((found,),) = encoder(tmp_path, whole, regions=True)
    with torch.inference_mode():  # of its 2 by 2 patches, each corner is one
        corners = tower.head(seen[0].transpose(0, 1)).numpy()
    np.testing.assert_allclose(found[1:5], corners, atol=1e-5)
    np.testing.assert_allclose(found[:1], encoder(tmp_path, whole)[0], atol=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.02), (torch.bfloat16, 0.2)])
def test_clips_pictures_and_texts_give_its_own_logits(tmp_path, picture, dtype, error):
    folder, square = write_clip(tmp_path / "clip"), (0, 0, 60, 60)
    texts = ["A Dog!", "two  red cats", "far too long " * 20]
    given = transformers.AutoProcessor.from_pretrained(folder)(
        picture.crop(square), texts, padding=True, truncation=True, max_length=77
    ).convert_to_tensors("pt")
    expected = transformers.CLIPModel.from_pretrained(folder)(**given).logits_per_image[0]
    (seen,) = encode(folder, tmp_path, square)
    found = TextTower(folder, CPU, dtype)(texts) @ seen / np.linalg.norm(seen)
    np.testing.assert_allclose(found, expected.detach(), atol=error)


def test_a_text_tower_of_another_kind_is_refused(tmp_path):
    transformers.ChineseCLIPConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="a SigLIP or CLIP"):
        TextTower(tmp_path, CPU, torch.float32)


def sentence_model(encoders, folder, files):
    shutil.copytree(encoders / "text", folder)
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


POOLING = "1_Pooling/config.json"
PROMPT = {"config_sentence_transformers.json": {"prompts": {"a": "A "}, "default_prompt_name": "a"}}


@pytest.mark.parametrize(
    ("name", "files", "prefix", "pooling"),
    [
        ("plain", {}, "", "mean"),
        ("bge", {POOLING: {"pooling_mode": "cls"}}, "", "cls"),
        ("bge", {POOLING: {"pooling_mode_cls_token": True}}, "", "cls"),
        ("other", {POOLING: {"pooling_mode": ["mean"]}}, "", "mean"),
        ("other", PROMPT, "A ", "mean"),
        ("e5-small-v2", {}, "query: ", "mean"),
        ("models--intfloat--multilingual-e5-base/snapshots/0a", {}, "query: ", "mean"),
        ("renamed", {"README.md": 'add the prefix "query: " and "passage: "'}, "query: ", "mean"),
        ("multilingual-e5-large-instruct", {}, "", "mean"),
    ],
)
def test_a_sentence_encoder_is_read_as_it_says(encoders, tmp_path, name, files, prefix, pooling):
    folder = sentence_model(encoders, tmp_path / name, files)
    ids = load_tokenizer(folder, "")(prefix + "I lost my coat", return_tensors="pt")
    (states,) = transformers.AutoModel.from_pretrained(folder)(**ids).last_hidden_state.detach()
    pooled = {"mean": states.mean(0), "cls": states[0]}
    (found,) = SentenceEncoder(folder, CPU, torch.float32)(["I lost my coat"])
    np.testing.assert_allclose(found, pooled[pooling] / pooled[pooling].norm(), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"modules.json": [{"path": ""}, {"path": "2_Dense"}]}, "2_Dense"),
        ({POOLING: {"pooling_mode": "weightedmean"}}, "weightedmean"),
        ({POOLING: {"pooling_mode_cls_token": 1, "pooling_mode_max_tokens": 1}}, "cls and max"),
        ({POOLING: {"include_prompt": False}, **PROMPT}, "without its prompt"),
    ],
)
def test_a_sentence_encoder_that_would_be_misread_is_refused(encoders, tmp_path, files, problem):
    with pytest.raises(UserError, match=rf"{problem}.*encoders\.sentences"):
        SentenceEncoder(sentence_model(encoders, tmp_path / "own", files), CPU, torch.float32)


def test_a_t5_with_only_a_sentencepiece_model_has_its_tokens(tmp_path):
    reader_network().config.save_pretrained(tmp_path)
    with (tmp_path / "spiece.model").open("wb") as file:
        ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        lines = iter(["who lost the red coat", "the door is open"])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, vocab_size=18, minloglevel=2, **ids
        )
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    assert load_tokenizer(tmp_path, "")("the red door").input_ids == [
        *own.encode("the red door"),
        1,
    ]


def test_no_encoder_convolves_in_tf32(encoders, ready, tmp_path, picture, monkeypatch):
    """Without a GPU, only cuDNN's switch can be seen."""
    switch, seen = torch.backends.cudnn.conv, []

    def watched(convolve):
        return lambda *given: seen.append(switch.fp32_precision) or convolve(*given)

    for kind in (torch.nn.Conv1d, torch.nn.Conv2d):
        monkeypatch.setattr(kind, "_conv_forward", watched(kind._conv_forward))
    monkeypatch.setattr(resnet, "onednn_convolution_works", lambda: False)  # as on a GPU
    save_for_hf(timm.create_model("resnetblur18"), tmp_path / "timm", safe_serialization=True)
    tuned = resnet.load_resnet(encoders / "resnet.safetensors", CPU, torch.float32)
    detect = PersonDetector(encoders / "detector", CPU, torch.float32)
    whisper = load_frozen(transformers.AutoModelForSpeechSeq2Seq, ready.parent / "whisper", "")
    for work in (
        lambda: tuned(torch.zeros(1, 3, 32, 32)),
        lambda: encode(tmp_path / "timm", tmp_path, None),
        lambda: detect(tmp_path, [Frame("a.jpg", 0, ())]),
        lambda: whisper.get_encoder()(torch.zeros(1, 80, 3000)),
    ):
        seen.clear()
        work()
        assert set(seen) == {"ieee"}
        assert switch.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


def test_tf32_stays_off_until_the_last_thread_is_done():
    entered, finished = threading.Event(), threading.Event()

    @without_tf32()
    def work():
        entered.set()
        finished.wait(10)

    with without_tf32():
        (thread := threading.Thread(target=work)).start()
        entered.wait(10)
    meanwhile = torch.backends.cudnn.conv.fp32_precision
    finished.set()
    thread.join()
    assert (meanwhile, torch.backends.cudnn.conv.fp32_precision) == ("ieee", "tf32")


@pytest.mark.parametrize(("height", "width"), [(14, 14), (7, 9), (1, 2), (8, 5)])
def test_winograds_convolution_is_pytorchs(height, width):
    torch.manual_seed(0)
    layer, given = torch.nn.Conv2d(8, 6, 3, padding=1), torch.randn(3, 8, height, width)
    torch.testing.assert_close(_Winograd(layer)(given), layer(given).relu(), atol=1e-4, rtol=0)
