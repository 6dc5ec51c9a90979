"""One thread a process, no reports to W&B, and a GPU only for the tests that ask for one."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # read once, when torch is imported
os.environ["WANDB_ERROR_REPORTING"] = "false"

import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def _compile_in_slow_tests_alone(request: pytest.FixtureRequest):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("slow") is None:
            patch.setenv("TORCH_COMPILE_DISABLE", "1")
        yield


@pytest.fixture(autouse=True)
def _choose_device(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    marker = request.node.get_closest_marker("cuda")
    if marker is not None:
        devices = marker.args[0] if marker.args else marker.kwargs.get("devices", 1)
        if torch.cuda.device_count() < devices:
            pytest.skip(f"needs {devices} GPU(s)")
    elif torch.cuda.is_available():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the processes that a test starts
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
