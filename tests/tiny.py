"""Tiny encoders with random weights, so that the tests need no download."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from torchvision.models.resnet import BasicBlock, ResNet
from transformers import AutoConfig, AutoModel, RobertaTokenizer

from storyqa.features import sample

SMALL = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}


def text_network(kind="roberta", seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 900, "intermediate_size": 64, "max_position_embeddings": 514}
    return AutoModel.from_config(AutoConfig.for_model(kind, **SMALL | sizes | changes))


def write_text_encoder(folder, vocabulary=900):
    words = [
        *(name for cast in sample.CASTS.values() for name in cast),
        *sample.COATS,
        *sample.EMOTIONS,
        *sample.THINGS,
        *sample.PLACES,
        *sample.ACTS.values(),
        *(phrase for part in sample.SMALL_TALK for phrase in part),
        "What Where Who colour is coat does feel feeling did lose it I lost my at the of person",
        "first second third last to appear doing",
    ]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [f" {word}" for word in words],
        vocab_size=vocabulary,
        min_frequency=1,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        show_progress=False,
    )
    folder.mkdir(parents=True, exist_ok=True)
    trained.save_model(str(folder))
    RobertaTokenizer.from_pretrained(folder).save_pretrained(folder)
    text_network().save_pretrained(folder)
    return folder


def write_resnet(path, seed=0):
    torch.manual_seed(seed)
    save_file(ResNet(BasicBlock, [1, 1, 1, 1], num_classes=1).state_dict(), path)
    return path


def write_detector(folder):
    """It finds a person in the same place in every frame."""
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    torch.manual_seed(0)
    config = YolosConfig(
        **SMALL, intermediate_size=64, num_detection_tokens=2, id2label={0: "person", 1: "cat"}
    )
    model = YolosForObjectDetection(config)
    with torch.no_grad():
        model.class_labels_classifier.layers[-1].bias[0] = 10
    model.save_pretrained(folder)
    YolosImageProcessor().save_pretrained(folder)
    return folder


def write_ready_encoders(folder, text):
    """A SigLIP and a T5 with the tokenizer in `text`, and `ready.toml`, which names them."""
    import transformers

    torch.manual_seed(0)
    sizes = {**SMALL, "intermediate_size": 64}
    towers = {
        "text_config": {**sizes, "vocab_size": 900, "bos_token_id": 0, "eos_token_id": 2},
        "vision_config": {**sizes, "image_size": 32, "patch_size": 16},
    }
    siglip = transformers.SiglipModel(transformers.SiglipConfig(**towers))
    siglip.logit_scale.data.fill_(2.0)
    siglip.save_pretrained(folder / "siglip")
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(folder / "siglip")
    reader_network().save_pretrained(folder / "reader")
    for name in ("siglip", "reader"):
        RobertaTokenizer.from_pretrained(text).save_pretrained(folder / name)
    (folder / "ready.toml").write_text(
        f"""
        model = {{ width = 48, heads = 4 }}
        [encoders]
        text = '{text}'
        sentences = '{text}'
        image = '{folder / "siglip"}'
        reader = '{folder / "reader"}'
        viewer = '{write_viewer(folder / "viewer")}'
        cast = '{folder / "siglip"}'
        detector = '{write_detector(folder / "detector")}'
        speech = '{write_whisper(folder / "whisper")}'
        """
    )
    return folder / "ready.toml"


def write_viewer(folder, family="smolvlm"):
    """A SmolVLM or a Qwen3-VL, whose tokens are bytes."""
    import transformers

    torch.manual_seed(0)
    letters = sorted(ByteLevelBPETokenizer().pre_tokenizer.alphabet())
    text = {**SMALL, "vocab_size": 320, "intermediate_size": 64, "num_key_value_heads": 2}
    text |= {"pad_token_id": 0, "num_hidden_layers": 2, "initializer_range": 0.2}
    marks = {
        "smolvlm": ["<image>", "<fake_token_around_image>", "<global-img>", "<video>"],
        "qwen3_vl": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
    }[family]
    tokenizer = transformers.GPT2Tokenizer({word: n for n, word in enumerate(letters)}, [])
    tokenizer.add_special_tokens({"extra_special_tokens": marks})
    image, start, end, video = tokenizer.convert_tokens_to_ids(marks)
    picture = marks[0] if family == "smolvlm" else marks[1] + marks[0] + marks[2]
    template = (
        "{% for part in messages[0].content %}"
        f"{{{{ part.text if part.type == 'text' else '{picture}' }}}}"
        "{% endfor %}\nAssistant:"
    )
    if family == "smolvlm":
        vision = {**SMALL, "intermediate_size": 64, "image_size": 32, "patch_size": 8}
        config = transformers.SmolVLMConfig(
            text_config=text, vision_config=vision, image_token_id=image, pad_token_id=0
        )
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
        parts = transformers.SmolVLMImageProcessor(**sizes), tokenizer
        processor = transformers.SmolVLMProcessor(
            *parts, transformers.SmolVLMVideoProcessor(), image_seq_len=4, chat_template=template
        )
    else:
        rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 2, 2]}
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
        config = transformers.Qwen3VLConfig(
            text_config={**text, "head_dim": 12, "rope_parameters": rope},
            vision_config={**vision, "out_hidden_size": 48, "deepstack_visual_indexes": [0]},
            image_token_id=image,
            video_token_id=video,
            vision_start_token_id=start,
            vision_end_token_id=end,
        )
        parts = transformers.Qwen2VLImageProcessor(patch_size=16), tokenizer
        processor = transformers.Qwen3VLProcessor(
            *parts, transformers.Qwen3VLVideoProcessor(), chat_template=template
        )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def write_clip(folder):
    """Its towers are wider than the space that they share. Its tokens are letters."""
    import transformers

    torch.manual_seed(0)
    letters = ByteLevelBPETokenizer().pre_tokenizer.alphabet()
    words = [letter + end for end in ("", "</w>") for letter in sorted(letters)]
    words += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({word: n for n, word in enumerate(words)}, [])
    sizes = {**SMALL, "intermediate_size": 64}
    config = transformers.CLIPConfig(
        text_config={**sizes, "vocab_size": 514, "bos_token_id": 512, "eos_token_id": 513},
        vision_config={**sizes, "image_size": 32, "patch_size": 16},
        projection_dim=24,
    )
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    for part in (transformers.CLIPModel(config), tokenizer, processor):
        part.save_pretrained(folder)
    return folder


def write_whisper(folder):
    """Whatever it hears, it writes "hello" from the start until two seconds in."""
    import transformers

    marks = "endoftext startoftranscript en transcribe notimestamps".split()
    words = ["hello", *(f"<|{mark}|>" for mark in marks)]
    words += [f"<|{tick / 50:.2f}|>" for tick in range(101)]
    tokenizer = transformers.WhisperTokenizer({word: n for n, word in enumerate(words)}, [])
    tokenizer.save_pretrained(folder)
    ids = {"pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 1, "decoder_start_token_id": 2}
    shape = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    shape = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in shape.items()}
    config = transformers.WhisperConfig(
        vocab_size=len(words), d_model=8, tie_word_embeddings=False, **ids, **shape
    )
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        # The decoder then sees only its position, and each position has its token.
        model.model.decoder.layer_norm.weight.fill_(1)
        model.model.decoder.embed_positions.weight[:8] = torch.eye(8)
        for position, token in enumerate([3, 4, 6, 0, len(words) - 1, 1]):
            model.proj_out.weight[token, position] = 10
    model.generation_config = transformers.GenerationConfig(
        **ids,
        no_timestamps_token_id=5,
        is_multilingual=True,
        lang_to_id={"<|en|>": 3},
        task_to_id={"transcribe": 4},
    )
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return folder


def reader_network(seed=0):
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(seed)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4}
    shape["feed_forward_proj"] = "gated-gelu"
    config = T5Config(vocab_size=900, pad_token_id=1, decoder_start_token_id=1, **shape)
    return T5ForConditionalGeneration(config).eval()


def write_encoders(folder):
    """All three, and `tiny.toml`, the settings that use them."""
    folder.mkdir(exist_ok=True)
    (folder / "tiny.toml").write_text(
        f"""
        [encoders]
        text = '{write_text_encoder(folder / "text")}'
        image = '{write_resnet(folder / "resnet.safetensors")}'
        detector = '{write_detector(folder / "detector")}'
        resnet_size = 32
        [model]
        width = 48
        heads = 4
        [train]
        epochs = 1
        learning_rate = 2e-3
        encoder_learning_rate = 2e-3
        """
    )
    return folder


if __name__ == "__main__":
    write_encoders(Path(sys.argv[1]))
