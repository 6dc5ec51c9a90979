import runpy
from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

from dminimax.errors import OptionError
from dminimax.problems import GAN
from dminimax.problems.models import build_model

MNIST = (1, 28, 28)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 8), MNIST, (3, 32, 32), (4, 50, 97), (7,)])
@pytest.mark.parametrize("norm", ["none", "batch", "group"])
def test_the_default_model_fits_any_shape_with_stock_layers(shape, norm):
    model = build_model(None, shape, 5, width=3, norm=norm)
    assert model(torch.rand(2, *shape)).shape == (2, 5)
    assert all(type(layer).__module__.startswith("torch.nn") for layer in model.modules())
    assert any(isinstance(layer, nn.Conv2d) for layer in model) == (len(shape) == 3)
    assert bool(list(model.buffers())) == (norm == "batch")


@pytest.mark.parametrize("name", ["linear", "mlp", "cnn", "tiada_cnn", "generator"])
def test_the_documented_modules_reproduce_ours(name):
    documented = runpy.run_path(Path(__file__).parents[2] / "examples/stock_layers.py")
    if name == "generator":
        ours, inputs = GAN(shape=MNIST, class_counts=[1]).x, torch.randn(2, 50)
    else:
        ours, inputs = build_model(name, MNIST, 10), torch.rand(2, *MNIST)
    documented[name].load_state_dict(ours.state_dict())
    assert torch.equal(documented[name](inputs), ours(inputs))


def test_the_papers_network_has_its_size():
    assert sum(p.numel() for p in build_model("tiada_cnn", MNIST, 10).parameters()) == 286_378


def test_a_torchvision_model_loads_into_torchvisions_own():
    ours, inputs = build_model("shufflenet_v2_x0_5", (3, 8, 8), 4).eval(), torch.rand(2, 3, 8, 8)
    theirs = torchvision.models.shufflenet_v2_x0_5(num_classes=4).eval()
    theirs.load_state_dict(ours.state_dict())
    assert torch.equal(theirs(inputs), ours(inputs))


def test_a_torchvision_model_takes_grey_images_and_another_norm():
    model = build_model("shufflenet_v2_x0_5", (1, 8, 8), 4, norm="group")
    assert model.training
    assert model(torch.rand(1, 1, 8, 8)).shape == (1, 4)
    assert not list(model.buffers())


@pytest.mark.parametrize(
    ("model", "shape", "options", "message"),
    [
        ("resnet81", MNIST, {}, "^model .*did you mean resnet"),
        ("cnn", (7,), {}, "^model cnn needs images"),
        ("squeezenet1_1", (3, 8, 8), {}, "^model squeezenet1_1 cannot take"),
        ("cnn", MNIST, {"width": 0}, "^width"),
        ("tiada_cnn", (1, 8, 8), {}, "^model tiada_cnn needs images of 24×24"),
        ("linear", MNIST, {"width": 8}, "^width"),
        ("linear", MNIST, {"norm": "batch"}, "^norm"),
        ("mlp", MNIST, {"norm": "layer"}, "^norm"),
    ],
)
def test_bad_options_are_refused(model, shape, options, message):
    with pytest.raises(OptionError, match=message):
        build_model(model, shape, 10, **options)
