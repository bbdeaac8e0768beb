"""An image is read whole, and its pixels depend on that image and the run alone."""

import io
import json
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from fuzzykernels.cli import main
from fuzzykernels.data import check, sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.report import report
from fuzzykernels.train import load, predict, train

SMALL = {"backbone": "small-cnn", "image_size": 8, "epochs": 1, "steps": 2}


@pytest.fixture
def corners(tmp_path, pixels):
    """The colour of each image's last pixel."""

    def read(**options):
        data = sources.read(tmp_path, DataOptions(image_size=8, **options), print)
        return pixels(data.images)[:, :, -1, -1].tolist()

    return read


def planes(*levels, dtype="u1"):
    return np.array(levels, dtype)[..., None, None] * np.ones((8, 8), dtype)


@pytest.mark.parametrize("suffix", ["ppm", "gif", "tga", "jp2", "pcx", "sgi", "dds", "JFIF"])
def test_every_type_that_pillow_opens_is_read(tmp_path, corners, suffix):
    Image.new("RGB", (8, 8), (255, 0, 51)).save(tmp_path / f"a.{suffix}")
    (tmp_path / "cloud.pcd").write_text("# .PCD v0.7 - Point Cloud Data")
    assert corners() == [pytest.approx([255, 0, 51], abs=2)]


def test_a_16_bit_pgm_shares_the_runs_range(tmp_path, corners):
    for name, level in {"a": 100, "b": 300}.items():
        (tmp_path / f"{name}.pgm").write_bytes(b"P5 8 8 65535\n" + level.to_bytes(2) * 64)
    tifffile.imwrite(tmp_path / "c.tif", np.full((8, 8), 1100, "u2"))
    assert [grey for grey, _, _ in corners()] == [0, 51, 255]


@pytest.mark.parametrize("how", [{"imagej": True}, {"ome": True}, {"photometric": "minisblack"}])
@pytest.mark.parametrize("levels", [(10, 200), (10, 200, 30)])
def test_channels_that_are_pages_are_read(tmp_path, corners, how, levels):
    tifffile.imwrite(tmp_path / "a.tif", planes(*levels), metadata={"axes": "CYX"}, **how)
    assert corners() == [[*levels, 0][:3]]
    if "imagej" in how:
        assert corners(image_reader=2) == [[10] * 3]


def test_a_thumbnail_or_a_preview_is_no_second_plane(tmp_path, corners):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(np.full((4, 4), 7, "u1"), metadata=None)
        tiff.write(planes(90)[0], metadata=None)
    frames = [Image.new("RGB", (8, 8), (grey,) * 3) for grey in (90, 7)]
    frames[0].save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=frames[1:])
    assert corners() == [[90] * 3] * 2


def save_stack(path, kind):
    stack = planes(10, 200, 30)
    if kind == "depths":
        tifffile.imwrite(path / "a.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    elif kind == "appended":
        for plane in stack:
            tifffile.imwrite(path / "a.tif", plane, append=True)
    else:
        mode, suffix = kind.split()
        first, *rest = (Image.fromarray(plane).convert(mode) for plane in stack)
        first.save(path / f"a.{suffix}", save_all=True, append_images=rest)


@pytest.mark.parametrize("kind", ["depths", "appended", "L tif", "P tif", "L gif", "RGB png"])
def test_a_stack_needs_the_flag_that_its_error_names(tmp_path, corners, kind):
    save_stack(tmp_path, kind)
    Image.new("L", (8, 8)).save(tmp_path / "b.png")
    with pytest.raises(UserError, match=r"--stack max\|mean.*\n  a.*stack of 3 planes"):
        corners(skip_unreadable=True)
    for stack, grey in {"max": 200, "mean": 80, "middle": 200, "first": 10}.items():
        assert corners(stack=stack) == [[grey] * 3, [0] * 3]
    if kind in ("depths", "appended", "L tif"):
        assert corners(stack="channels")[0] == [10, 200, 30]


def test_a_stack_of_many_channels(tmp_path, corners, advised):
    stack = planes([1, 2, 3, 4], [9, 1, 9, 9])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(UserError, match="4 channels") as caught:
        corners(stack="max")
    assert corners(stack="max", **advised(caught.value, "--channels")) == [[9, 2, 9]]


@pytest.mark.parametrize(
    ("dtype", "odd", "images"),
    [("f4", -9999, 20), ("f4", -3.4e38, 20), ("i2", -32768, 9), ("f4", 5e4, 1), ("u2", 65535, 1)],
)
def test_odd_values_do_not_blank_the_other_images(tmp_path, corners, dtype, odd, images):
    for number in range(20):
        values = np.full((8, 8), 100 + 10 * (number % 2), dtype)
        values[:2] = odd if number < images else values[:2]
        tifffile.imwrite(tmp_path / f"{number:02}.tif", values)
    assert corners() == [[0] * 3, [255] * 3] * 10


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One on 8-bit images, and one on 12-bit colour with stacks among it."""
    root, noise = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    for name, level in {"dim": 1000, "bright": 3000}.items():
        for kind in ("8", "12"):
            (root / kind / name).mkdir(parents=True)
        for number in range(5):
            values = noise.normal(level, 200, (8, 8, 3)).astype("u2")
            Image.fromarray((values >> 4).astype("u1")).save(root / "8" / name / f"{number}.png")
            (root / "12" / name / f"{number}.png").write_bytes(imagecodecs.png_encode(values))
        for axes in ("CYX", "ZYX"):
            path, pages = root / "12" / name / f"{axes}.tif", values.transpose(2, 0, 1)
            tifffile.imwrite(path, pages, imagej=True, metadata={"axes": axes})
    train("supervised", root / "8", root / "run-8", **SMALL)
    train("supervised", root / "12", root / "run-12", stack="max", **SMALL)
    return root


def test_train_predict_and_preprocess_see_the_same_pixels(runs):
    data = sources.read(runs / "12", DataOptions(image_size=8, stack="max"), print)
    model, table = load(runs / "run-12"), predict(runs / "run-12", runs / "12")
    for row, name in enumerate(data.names):
        path, trained = runs / "12" / name, data.images[torch.tensor([row])] / 255
        loaded = Image.open(path)
        loaded.load()
        for given in (path, Image.open(path), loaded, Image.open(io.BytesIO(path.read_bytes()))):
            assert torch.equal(model.preprocess(given), trained[0])
        expected = pytest.approx(model(trained).softmax(1).max().item(), abs=1e-5)
        assert table["confidence"][table["image"].index(name)] == expected
    assert predict(runs / "run-12", path)["confidence"] == [expected]
    with pytest.raises(UserError, match="Pillow may have cut this one"):
        model.preprocess(Image.open(runs / "12/dim/0.png").convert("RGB"))


def test_an_image_that_was_changed_in_memory_is_not_read_from_its_file(runs):
    image = Image.open(runs / "8/dim/0.png")
    image.paste((255, 255, 255), (0, 0, 8, 8))
    assert load(runs / "run-8").preprocess(image).min() == 1


def test_a_deep_image_for_an_8_bit_run_ignores_its_neighbours(runs, tmp_path):
    Image.new("L", (8, 8), 60).save(tmp_path / "8.png")
    tifffile.imwrite(tmp_path / "a.tif", planes(60 * 257, dtype="u2")[0])
    for other in (2000, 60000):
        tifffile.imwrite(tmp_path / "b.tif", planes(other, dtype="u2")[0])
        eight, sixteen, _ = predict(runs / "run-8", tmp_path)["confidence"]
        assert eight == pytest.approx(sixteen, abs=1e-6)
    in_memory = Image.fromarray(planes(60 * 257, dtype="u2")[0])
    assert (load(runs / "run-8").preprocess(in_memory) == 60 / 255).all()


def test_a_12_bit_camera_for_an_8_bit_run_needs_its_range(runs, tmp_path, read_csv):
    run, model, name = runs / "run-8", load(runs / "run-8"), "dim/0.png"
    for read in (lambda path: predict(run, path), model.preprocess):
        with pytest.raises(UserError, match="--intensity-range LOW,HIGH: 0,4095"):
            read(runs / "12" / name)
    with pytest.raises(UserError, match="--intensity-range"):
        predict(run, runs / "12")
    deep = model.preprocess(runs / "12" / name, intensity_range="0,4095")
    assert (deep - model.preprocess(runs / "8" / name)).abs().max() < 1.5 / 255
    flags = ["--intensity-range", "0,4095", "--stack", "max", "--out", str(tmp_path / "out.csv")]
    assert main(["predict", str(run), str(runs / "12"), *flags]) == 0
    (row,) = (each for each in read_csv(tmp_path / "out.csv") if each["image"] == name)
    assert float(row["confidence"]) == pytest.approx(
        model(deep[None]).softmax(1).max().item(), 1e-4
    )


def test_the_reader_is_stored_and_is_no_flag(runs, tmp_path):
    assert json.loads((runs / "run-8/settings.json").read_text())["settings"]["image_reader"] == 3
    with pytest.raises(UserError, match="unknown settings image_reader"):
        train("supervised", runs / "8", tmp_path / "run", image_reader=1)
    with pytest.raises(UserError, match="unknown settings image_reader"):
        check(runs / "8", image_reader=1)
    with pytest.raises(SystemExit):
        main(["check", str(runs / "8"), "--image-reader", "1"])


def test_a_report_asks_nothing_about_images_that_were_added(runs, tmp_path):
    before = (runs / "run-8/report.html").read_bytes()
    shutil.copytree(runs / "12", shutil.copytree(runs / "8", tmp_path / "more") / "later")
    assert report(runs / "run-8", data=tmp_path / "more").read_bytes() == before


@pytest.mark.parametrize(("dtype", "extra"), [("u2", 2), ("u1", 0)])
def test_a_fourth_channel_is_not_taken_for_transparency(tmp_path, corners, dtype, extra):
    values = planes(10, 20, 30, 40, dtype=dtype).transpose(1, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=[extra])
    with pytest.raises(UserError, match="--channels"):
        corners()
    assert corners(channels="4,1,2", intensity_range="0,255") == [[40, 10, 20]]


def test_channels_with_a_palette_and_grey_frames_as_channels(tmp_path, corners):
    palette = np.tile(np.arange(256, dtype="u2") * 257, (3, 1)) * [[1], [0], [0]]
    how = {"imagej": True, "metadata": {"axes": "CYX"}, "colormap": palette.astype("u2")}
    tifffile.imwrite(tmp_path / "b.tif", planes(10, 200, 30), **how)
    assert corners() == [[10, 200, 30]]
    save_stack(tmp_path, "L gif")
    assert corners(stack="channels") == [[10, 200, 30]] * 2


def test_16_bit_colour_in_ppm_and_jpeg_2000(tmp_path, corners):
    values = planes(0, 200, 1000, dtype="u2").transpose(1, 2, 0).copy()
    (tmp_path / "a.ppm").write_bytes(b"P6 8 8 65535\n" + values.astype(">u2").tobytes())
    (tmp_path / "b.jp2").write_bytes(imagecodecs.jpeg2k_encode(values, reversible=True))
    assert corners() == [[0, 51, 255]] * 2


def test_a_declared_mark_for_no_data_does_not_count(tmp_path, corners):
    for number in range(6):
        values = np.full((8, 8), 100 + 10 * (number % 2), "u2")
        values[:2] = 65535
        tifffile.imwrite(tmp_path / f"{number}.tif", values, extratags=[(42113, "s", 0, "65535")])
    assert corners() == [[0] * 3, [255] * 3] * 3
