"""Apply a finished run to a folder of images."""

import argparse

from fuzzykernels.cli.flags import add_flags, given_flags
from fuzzykernels.data.options import OF_PIXELS
from fuzzykernels.train import predict

_OWN = ("device", "probabilities", "embeddings", "groups", "sort_into", "ecotaxa", "labels")
_READING = ("skip_unreadable", *OF_PIXELS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("images", metavar="IMAGES", help="a folder of any layout, or one image")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="the table to write")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--embeddings", metavar="FILE.npy", help="also write what the heads read")
    parser.add_argument("--groups", metavar="COLUMN|REGEX", help="add a column for the sample")
    parser.add_argument(
        "--sort-into", metavar="FOLDER", help="also link or copy each image into its class's folder"
    )
    parser.add_argument("--ecotaxa", metavar="FILE.tsv", help="also write a table to import there")
    parser.add_argument(
        "--labels", metavar="FILE", help="the table with that column, or the EcoTaxa export"
    )
    add_flags(parser, _READING, "store_true")


def run(arguments: argparse.Namespace) -> int:
    given = given_flags(arguments, (*_READING, *_OWN))
    columns = predict(arguments.folder, arguments.images, arguments.out, **given)
    print(f"{arguments.out}: {len(columns['image']):,} images")
    return 0
