import numpy as np
import pytest
import torch
from PIL import Image

from dminimax import data
from dminimax.data import pixel_cache
from dminimax.data.images import ImageFiles
from dminimax.data.sampler import Sampler
from dminimax.errors import DminimaxError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def save(root):
    rng = np.random.default_rng(0)

    def save(name, shape=(4, 6, 3), dtype=np.uint8, **options):
        pixels = rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, **options)
        return (
            torch.from_numpy(np.atleast_3d(pixels) / np.iinfo(dtype).max).permute(2, 0, 1).float()
        )

    return save


@pytest.mark.parametrize("memory_mb", [1024, 0])
def test_pixels_and_classes_are_the_same_cached_or_streamed(load, root, save, memory_mb):
    train = [save("Train/cat/a.PNG"), save("Train/dog/deep/b.bmp")]
    test = save("val/dog/c.png")
    (root / "Train/cat/._a.png").write_text("left by macOS")
    (root / "Train/cat/notes.txt").write_text("no image")
    (root / "Train/dog/loop").symlink_to(root / "Train/dog")
    shards = load(data.folder, path=root, memory_mb=memory_mb)
    assert (
        shards.encoding.class_names,
        [*map(len, shards.train.values())],
        shards.encoding.bounded,
    ) == (
        ["cat", "dog"],
        [2],
        True,
    )
    assert shards.train[0].streamed == (memory_mb == 0)
    torch.testing.assert_close(shards.train[0].take([0, 1]), (torch.stack(train), torch.arange(2)))
    torch.testing.assert_close(shards.of("test")[0].take([0]), (test[None], torch.tensor([1])))


def test_train_can_be_a_class_and_images_can_have_none(load, root, save):
    save("car/a.png")
    save("train/a.png")
    assert load(data.folder, path=root).encoding.class_names == ["car", "train"]
    assert load(data.folder, path=root / "car").encoding.class_names == ["unlabelled"]


def test_sixteen_bit_grey_keeps_its_range(load, root, save):
    image = save("a/a.png", (4, 4), np.uint16)
    inputs, _ = load(data.folder, path=root).train[0].take([0])
    torch.testing.assert_close(inputs[0], image, atol=1 / 255, rtol=0)


def test_a_cameras_orientation_tag_is_followed(load, root, save):
    exif = Image.Exif()
    exif[0x0112] = 6  # show it a quarter turn clockwise
    image = save("a/a.png", exif=exif)
    inputs, _ = load(data.folder, path=root).train[0].take([0])
    torch.testing.assert_close(inputs[0], image.rot90(-1, (1, 2)))


def test_unlike_sizes_need_a_size_which_crops_the_centre(load, root, save):
    wide = save("a/a.png", (4, 6, 3))
    save("b/b.jpg", (40, 30))
    with pytest.raises(DminimaxError, match=r"b\.jpg is 30×40 pixels.*data\.size"):
        load(data.folder, path=root)
    inputs, _ = load(data.folder, path=root, size=4).train[0].take([0, 1])
    torch.testing.assert_close(inputs[0], wide[:, :, 1:5])


@pytest.mark.parametrize("kept", [0, 60])
def test_a_corrupt_image_is_named_at_loading_or_from_a_worker(load, root, save, kept):
    save("a/a.png")
    save("a/b.png")
    (root / "a/b.png").write_bytes((root / "a/b.png").read_bytes()[:kept])
    message = r"^\S+b\.png is corrupt"
    with pytest.raises(DminimaxError, match=message):
        load(data.folder, path=root)
    shards = load(data.folder, path=root, memory_mb=0, channels=3)
    sampler = Sampler(shards, batch_size=2, seed=0, workers=1)
    with pytest.raises(DminimaxError, match=message):
        sampler.draw(0)
    sampler.close()


def test_the_disk_cache_is_used_until_it_or_an_image_changes(load, root, save, monkeypatch):
    monkeypatch.setattr(pixel_cache, "FEWEST_IMAGES", 1)
    decoded, read = [], ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda *args: decoded.append(1) or read(*args))

    def check(image, decodings):
        torch.testing.assert_close(load(data.folder, path=root).train[0].take([0])[0][0], image)
        assert len(decoded) == decodings

    image = save("a/a.png")
    check(image, 1)
    check(image, 1)
    image = save("a/a.png", compress_level=0)
    check(image, 2)
    [cached] = (root.parent / "cache").rglob("*.npy")
    cached.write_bytes(cached.read_bytes()[:-5])
    check(image, 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))  # no folder can be made there
    check(image, 4)
