import numpy as np
import pytest
import torch
from PIL import Image

from fuzzykernels.data import sources
from fuzzykernels.errors import UserError


def decoded(path, image, size=8, **options):
    image.save(path, **options)
    return sources.read_new_images(path, (3, size, size), print).images[torch.tensor([0])][0]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.bmp", Image.new("L", (20, 20), 90), [90] * 3),
        ("bilevel.png", Image.new("1", (20, 20), 1), [255] * 3),
        ("palette.png", Image.new("RGB", (20, 20), (255, 0, 51)).convert("P"), [255, 0, 51]),
        ("opaque.png", Image.new("RGBA", (20, 20), (1, 2, 3, 255)), [1, 2, 3]),
        ("clear.png", Image.new("RGBA", (20, 20), (1, 2, 3, 0)), [128] * 3),
        ("deep.png", Image.fromarray(np.full((20, 20), 257 * 100, np.uint16)), [100] * 3),
        ("deep.tif", Image.fromarray(np.full((20, 20), 257 * 100, ">u2")), [100] * 3),
        ("float.tif", Image.fromarray(np.full((20, 20), 0.2, np.float32)), [51] * 3),
        ("large.jpg", Image.new("L", (2000, 2000), 90), [90] * 3),
    ],
)
def test_every_kind_of_image_keeps_its_colour(tmp_path, name, image, expected):
    assert decoded(tmp_path / name, image)[:, 4, 4].tolist() == expected


def test_a_wide_image_is_padded_with_its_background_and_not_squashed(tmp_path):
    pixels = np.full((8, 32), 200, np.uint8)
    pixels[2:6, 14:18] = 0
    expected = np.full((32, 32), 200)
    expected[14:18, 14:18] = 0
    assert np.array_equal(decoded(tmp_path / "a.png", Image.fromarray(pixels), 32)[0], expected)


def test_exif_rotation_is_applied(tmp_path):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8)
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decoded(tmp_path / "a.png", Image.fromarray(pixels), exif=exif)
    assert np.array_equal(image[0], np.rot90(pixels, -1))


def test_all_unreadable_files_are_named_at_once(tmp_path):
    paths = [tmp_path / name for name in ("whole.jpg", "cut.jpg", "text.png")]
    Image.effect_noise((64, 64), 50).save(paths[0])
    paths[1].write_bytes(paths[0].read_bytes()[:-500])
    paths[2].write_text("not an image")
    with pytest.raises(UserError, match=r"(?s)Cannot read.*\(2\).*cut\.jpg.*text\.png"):
        sources.read_new_images(tmp_path, (3, 8, 8), print)


def test_input_past_the_limits_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"8000 x 8000 is past the limit"):
        decoded(tmp_path / "huge.png", Image.new("1", (8000, 8000)))


def test_a_grey_oblong_shape_is_filled_without_squashing(tmp_path, pixels):
    image = Image.new("RGB", (8, 8), (255, 0, 0))
    image.paste((255, 255, 255), (2, 2, 6, 6))
    image.save(tmp_path / "a.png")
    data = sources.read_new_images(tmp_path, (1, 8, 16), print)
    expected = np.full((1, 1, 8, 16), round(0.299 * 255))
    expected[..., 2:6, 6:10] = 255
    assert data.names == ("a.png",) and np.array_equal(pixels(data.images), expected)
