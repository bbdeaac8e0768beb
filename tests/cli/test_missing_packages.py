"""A package that serves one flag or format is needed by that use alone, which asks for it early."""

import sys

import pytest
from idx_files import write_idx
from parity.processes import run_code
from PIL import Image

from fuzzykernels.cli import main
from fuzzykernels.data import check, sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.originals import Originals

FOR_ONE_USE = (
    *("huggingface_hub", "imagecodecs", "matplotlib", "onnx", "onnxruntime", "onnxscript"),
    *("openpyxl", "tensorboard", "tifffile", "timm", "torchvision"),
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_idx(tmp_path / "bars")
    for name, mode in (("png", "I;16"), ("tif", "RGB")):
        (tmp_path / name).mkdir()
        for number in range(2):
            Image.new(mode, (16, 16), number).save(tmp_path / name / f"{number}.{name}")
    (tmp_path / "votes.xlsx").write_bytes(b"PK")
    return tmp_path


@pytest.mark.parametrize(
    ("package", "command"),
    [
        ("imagecodecs", "train foc png --backbone small-cnn --skip-unreadable --out out"),
        ("matplotlib", "study epochs --data bars --out out"),
        ("onnx", "export run --out out"),
        ("onnxruntime", "export run --out out"),
        ("onnxscript", "export run --out out"),
        ("openpyxl", "select bars --budget 3 --out out --sheet out.xlsx"),
        ("openpyxl", "select bars --budget 3 --out out.xlsx"),
        ("openpyxl", "audit tif --backbone small-cnn --labels votes.xlsx --out out"),
        ("tensorboard", "train pi bars --tensorboard --out out"),
        ("tifffile", "train foc tif --backbone small-cnn --skip-unreadable --out out"),
        ("timm", "train foc tif --out out"),
        ("timm", "train foc bars --backbone test_resnet --no-pretrained --out out"),
        ("timm", "train foc bars --backbone iic-resnet34 --out out"),
    ],
)
def test_its_use_says_what_to_install_before_any_work(files, monkeypatch, capsys, package, command):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(command.split()) == 1
    *before, error = capsys.readouterr().err.splitlines()
    assert f"needs {package}; run: pip install {package} " in error
    assert all(line.startswith("Reading") for line in before)
    assert not list(files.glob("out*"))


@pytest.mark.spawns
def test_the_commands_import_none_of_them():
    modules = "cli trainer.run trainer.inference survey.selection audit.run studies.runner"
    modules += " report.page.run_page report.reviewing.applying data.dry_run"
    imports = "".join(f"import fuzzykernels.{name}\n" for name in modules.split())
    assert not set(FOR_ONE_USE) & set(
        run_code(f"{imports}import sys; print(*sys.modules, sep='\\n')")
    )


@pytest.mark.spawns
def test_a_tiff_whose_codec_is_missing_is_not_called_damaged(tmp_path):
    Image.new("I;16", (8, 8)).save(tmp_path / "a.tif", compression="tiff_lzw")
    (error,) = run_code(
        "import sys; sys.modules['imagecodecs'] = None; sys.stderr = sys.stdout\n"
        f"from fuzzykernels.cli import main; main(['check', {str(tmp_path)!r}])"
    )
    assert "a.tif: the encoding of this TIFF needs imagecodecs" in error


def test_cached_images_are_shown_without_their_decoder(files, monkeypatch):
    check("tif", image_size=8)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    options = DataOptions(image_size=8)
    originals = Originals("tif", sources.read("tif", options, print), options.reader())
    assert originals.picture(originals.data.images.hashes[0], 16).size == (8, 8)
