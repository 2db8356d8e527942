import torch
from accelerate import PartialState

from qspt.core.device import accelerator_for, chosen_precision, default_device
from qspt.core.run import record_settings


def test_a_mac_trains_on_its_processor(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(PartialState, "default_device", torch.device("mps"))
    with accelerator_for("fp32") as accelerator:
        assert accelerator.device == default_device() == torch.device("cpu")


def test_auto_precision_is_the_fastest_unless_the_run_began_with_another(tmp_path, monkeypatch):
    monkeypatch.setattr("qspt.core.device.HAS_BFLOAT16", True)
    assert (chosen_precision("auto", tmp_path), chosen_precision("fp32", tmp_path)) == ("bf16", "fp32")
    record_settings(tmp_path, "train-slm", {"precision": "fp32"})
    assert chosen_precision("auto", tmp_path) == "fp32"
