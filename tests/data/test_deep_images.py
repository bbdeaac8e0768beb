import json
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.train import predict, train


@pytest.fixture
def read(tmp_path, pixels):
    def run(size=(8, 8), note=print, **options):
        if size == (8, 8):
            data = sources.read(tmp_path, DataOptions(image_size=8, **options), note)
        else:
            data = sources.read_new_images(tmp_path, (3, *size), note, DataOptions(**options))
        return pixels(data.images)

    return run


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("u2", [10, 32, 120]),
        (">u2", [30_000, 30_020, 30_100]),
        ("i1", [-100, -60, 100]),
        ("i2", [-1000, -600, 1000]),
        ("u4", [2e9, 2.4e9, 4e9]),
        ("f2", [20, 56, 200]),
        ("f4", [20, 56, 200]),
        ("f8", [0.001, 0.002, 0.006]),
    ],
)
@pytest.mark.parametrize("colour", [{}, {"photometric": "rgb", "compression": "lzw"}])
def test_a_data_set_has_one_range(tmp_path, read, dtype, values, colour):
    for number, value in enumerate(values):
        shape = (8, 8, 3) if colour else (8, 8)
        tifffile.imwrite(tmp_path / f"{number}.tif", np.full(shape, value, dtype), **colour)
    assert read()[:, :, 0, 0].tolist() == [[0] * 3, [51] * 3, [255] * 3]


def test_a_new_image_widens_the_range_of_the_cached_ones(tmp_path, read):
    for number, (value, expected) in enumerate([(0, [0]), (51, [0, 255]), (255, [0, 51, 255])]):
        content = imagecodecs.png_encode(np.full((8, 8, 3), value, "u2"))
        (tmp_path / f"{number}.png").write_bytes(content)
        assert read()[:, 1, 0, 0].tolist() == expected
    assert read(intensity_range="0,51")[:, 1, 0, 0].tolist() == [0, 255, 255]
    assert read(image_reader=1)[:, 1, 0, 0].tolist() == [0, 0, 0]


def test_a_hot_pixel_does_not_blank_the_rest(tmp_path, read):
    values = np.full((8, 8), 10, "u2")
    values[:4], values[6, 6] = 120, 65535
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert read()[0, 0, [0, 7], 0].tolist() == [255, 0]


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_white_is_zero_and_two_channels(tmp_path, read, dtype):
    top = 1 if dtype == "f4" else np.iinfo(dtype).max
    values = np.zeros((2, 8, 8), dtype)
    values[0, :4] = values[1, 4:] = top
    tifffile.imwrite(tmp_path / "a.tif", values[0], photometric="miniswhite")
    tifffile.imwrite(tmp_path / "b.tif", values, photometric="minisblack", planarconfig="separate")
    corners = read()[:, :, [0, 7], 0].transpose(0, 2, 1).tolist()
    assert corners == [[[0] * 3, [255] * 3], [[255, 0, 0], [0, 255, 0]]]


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_an_oblong_tiff_is_turned_whole(tmp_path, read, dtype, orientation):
    grey = np.arange(128, dtype="u1").reshape(8, 16)
    tags = [(0x0112, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "a.tif", grey.astype(dtype), extratags=tags)
    turned = {5: grey.T, 6: np.rot90(grey, -1), 7: np.rot90(grey, 2).T, 8: np.rot90(grey)}
    assert np.array_equal(read((16, 8), intensity_range="0,255")[0, 0], turned[orientation])


def test_a_tag_of_an_odd_type_does_not_stop_the_turn(tmp_path, read):
    # The orientation, and a resolution as text where a fraction belongs.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72\0\0", 0)
    image = Image.new("L", (16, 8))
    image.paste(255, (0, 0, 8, 8))
    image.save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert read((16, 8))[0, 0, [0, 15], 4].tolist() == pytest.approx([255, 0], abs=3)


def test_webp_is_read_and_an_unsupported_kind_is_not_called_damaged(tmp_path, read):
    image = Image.new("RGB", (8, 8), (9, 99, 199))
    for name in ("a.webp", "b.jpg"):
        image.save(tmp_path / name, "WEBP", lossless=True)
    assert read()[:, :, 0, 0].tolist() == [[9, 99, 199]] * 2
    (tmp_path / "c.png").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    (tmp_path / "d.webp").write_bytes((tmp_path / "a.webp").read_bytes()[:25])
    causes = r"--skip-unreadable.*PostScript file.*not supported.*damaged WebP"
    with pytest.raises(UserError, match=f"(?s){causes}"):
        read()


def test_a_run_keeps_its_range_and_lists_what_it_skipped(tmp_path, read_csv):
    images, new, run = tmp_path / "images", tmp_path / "new", tmp_path / "run"
    for name, value in {"dim": 100, "bright": 900}.items():
        (images / name).mkdir(parents=True)
        for number in range(6):
            tifffile.imwrite(images / name / f"{number}.tif", np.full((8, 8), value + number, "u2"))
    (images / "dim" / "cut.tif").write_bytes(b"II*\0")
    small = {"backbone": "small-cnn", "image_size": 8, "epochs": 1, "steps": 30}
    train("supervised", images, run, skip_unreadable=True, **small)
    assert [row["image"] for row in read_csv(run / "skipped.csv")] == ["dim/cut.tif"]
    stored = json.loads((run / "settings.json").read_text())["settings"]
    assert stored["intensity_range"] == "100.0,905.0"

    (images / "dim").rename(new)  # On their own, these would span black to white.
    columns = predict(run, new, tmp_path / "out.csv", skip_unreadable=True)
    earlier = {row["image"]: float(row["confidence"]) for row in read_csv(run / "predictions.csv")}
    expected = [earlier[f"dim/{name}"] for name in columns["image"]]
    assert columns["predicted"] == ["dim"] * 6
    assert columns["confidence"] == pytest.approx(expected, abs=1e-4)
    assert read_csv(tmp_path / "out-skipped.csv")[0]["image"] == "cut.tif"
