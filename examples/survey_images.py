"""A made-up survey for the tutorial, and a stand-in for the person who labels it.

python survey_images.py draw FOLDER SAMPLE...    draws 200 images for each sample
python survey_images.py label TABLE              fills in the column `label`, from their names
"""

import csv
import random
import sys
import zlib
from pathlib import Path

from PIL import Image, ImageDraw

# Taxa with their usual shares. The last is rare enough for the first labels to miss.
TAXA = {"disc": 8, "ring": 5, "rod": 4, "dots": 3, "cross": 1}
IMAGES, SIDE = 200, 24


def taxon_of(name: str) -> str:
    """Each sample has its own make-up, and an image's path decides what it shows."""
    sample = random.Random(name.partition("/")[0])
    shares = [usual * sample.lognormvariate(0, 0.6) for usual in TAXA.values()]
    return random.Random(zlib.crc32(name.encode())).choices(list(TAXA), shares)[0]


def picture(name: str) -> Image.Image:
    chance, image = random.Random(name), Image.new("L", (96, 96))
    pen, shade, reach = ImageDraw.Draw(image), chance.randint(120, 255), chance.randint(24, 36)
    low, high = 48 - reach, 48 + reach
    match taxon_of(name):
        case "disc":
            pen.ellipse((low, low, high, high), shade)
        case "ring":
            pen.ellipse((low, low, high, high), outline=shade, width=8)
        case "dots":
            for middle in (low, high):
                pen.ellipse((middle - 11, 37, middle + 11, 59), shade)
        case kind:
            pen.line((low, 48, high, 48), shade, 12)
            if kind == "cross":
                pen.line((48, low, 48, high), shade, 12)
    moved = image.rotate(chance.uniform(-20, 20), translate=(chance.randint(-5, 5), 0))
    return moved.resize((SIDE, SIDE))


def draw(folder: str, *samples: str) -> None:
    for sample in samples:
        Path(folder, sample).mkdir(parents=True)
        for name in (f"{sample}/{number:03d}.png" for number in range(IMAGES)):
            picture(name).save(Path(folder, name))


def label(table: str) -> None:
    with Path(table).open(newline="") as file:
        names = [row["image"] for row in csv.DictReader(file)]
    with Path(table).open("w", newline="") as file:
        csv.writer(file).writerows(
            [("image", "label"), *((name, taxon_of(name)) for name in names)]
        )


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    draw(*arguments) if command == "draw" else label(*arguments)
