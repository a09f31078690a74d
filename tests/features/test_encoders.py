import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.transforms import functional

from storyqa.features import records
from storyqa.features.boxes import box_record, stored_vectors
from storyqa.features.encoders import onednn, resnet
from storyqa.features.encoders.detector import PersonDetector
from storyqa.features.encoders.families import IMAGENET_MEAN, IMAGENET_STD
from storyqa.features.encoders.image import ImageEncoder
from storyqa.features.encoders.tokenizer import Tokenizer
from storyqa.features.faults import UserError
from storyqa.features.media import frames
from storyqa.features.records import Box, Frame, Shot
from tests.tiny import SMALL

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
    record = box_record(Shot("s", "s", (Frame("a.jpg", 0, (Box(),)),)), "", vectors)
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
    assert onednn.onednn_convolution_works() or not torch.backends.mkldnn.is_available()
    monkeypatch.setattr(onednn._Convolution, "added_to", lambda _, residual, rows: residual)
    monkeypatch.setattr(
        resnet, "onednn_convolution_works", onednn.onednn_convolution_works.__wrapped__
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
