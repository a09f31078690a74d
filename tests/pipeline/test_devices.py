"""What can be checked of the GPU's path without one."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from storyqa.features.faults import UserError
from storyqa.model.scorer import Tensors
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.models.construction import new_model
from storyqa.pipeline.runtime import hardware, progress
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.workdir import WorkFolder
from storyqa.pipeline.training.learner import Learner
from tests.support import invoke


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes, self.names = set(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.names.add(func.overloadpacket.__name__)
        self.dtypes.update(one.dtype for one in args if isinstance(one, torch.Tensor))
        return result


def faked(value):
    """With the same shapes, on a GPU that is not there."""
    if isinstance(value, Tensors):
        return value._map(faked)
    return torch.empty(value.shape, dtype=value.dtype, device="cuda")


def lstm_in_fp32(lstm, steps):
    """cuDNN's needs a card. Under autocast it would take fp16, whatever type was asked for."""
    assert steps.is_cuda and steps.dtype == torch.float32 and not torch.is_autocast_enabled("cuda")
    return steps.new_empty(*steps.shape[:2], lstm.hidden_size), None


@pytest.mark.parametrize("preset", "paper story qa dot mlp dmm discriminative ready".split())
def test_every_models_forward_pass_stays_on_the_card_and_out_of_fp16(
    built, ready, preset, monkeypatch
):
    configs = [preset, str(ready if preset == "ready" else built.config)]
    built.run("features", *(word for config in configs for word in ("--config", config)))
    plan = Plan(WorkFolder(built.work), built.settings())
    split = Split.of(plan, "train")
    model, _ = new_model(plan, split)
    batch = model.collate([split[number].example for number in range(3)])
    with monkeypatch.context() as patch:  # or autocast would switch itself off
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
        autocast = torch.autocast("cuda", torch.bfloat16)
    monkeypatch.setattr(torch.nn.LSTM, "forward", lstm_in_fp32)
    with FakeTensorMode(), torch.no_grad():
        for module in model.train().modules():
            for own in (module._parameters, module._buffers):
                own.update({name: faked(one) for name, one in own.items() if one is not None})
        with autocast, Recorder() as seen:
            scores = model(faked(batch))
    assert scores.is_cuda and scores.shape == (3, 5)
    assert torch.float16 not in seen.dtypes and "_local_scalar_dense" not in seen.names


def test_a_card_that_torch_cannot_use_is_refused(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Tesla T4, 535.1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "unusable_card", hardware.unusable_card.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(UserError, match=r"Tesla T4 with driver 535.1.*runtime.device=cpu"):
        hardware.devices(RuntimeSettings())
    assert hardware.devices(RuntimeSettings(device="cpu")) == [torch.device("cpu")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.devices(RuntimeSettings()) == [torch.device("cpu")]

    known = {"is_available": True, "get_arch_list": ["sm_75", "sm_100"]}
    known |= {"get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, value in known.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    with pytest.raises(UserError, match="V100 is sm_70, and this torch needs sm_75"):
        hardware.devices(RuntimeSettings())


def test_commands_name_their_device(raw):
    for words in (["features", "--data", raw.data, "--config", raw.config], ["train"], ["eval"]):
        progress.say_once.cache_clear()
        assert invoke(*raw.arguments(*words)).stderr.count("Device: the CPU") == 1


def test_running_out_of_memory_names_the_setting(built, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Learner, "backward", full)
    assert "Lower runtime.pass_tokens" in built.fails("train")
