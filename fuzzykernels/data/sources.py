"""Find out what a DATA argument means, and read it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fuzzykernels.data import folders, syn_ce
from fuzzykernels.data.cache import Use, cached_images
from fuzzykernels.data.decode import FittedStore, read_one
from fuzzykernels.data.groups import groups_in_paths, with_groups
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Source, Split
from fuzzykernels.data.labels.certainty import with_record
from fuzzykernels.data.labels.files import read_label_file
from fuzzykernels.data.options import OF_A_LABEL_FILE, DataOptions
from fuzzykernels.data.own_features import read_features
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.published import binaries, idx, named
from fuzzykernels.data.published.packed import Packed
from fuzzykernels.data.record import NO_FACTS, Record
from fuzzykernels.data.store import ImageStore
from fuzzykernels.errors import UserError
from fuzzykernels.options import flag
from fuzzykernels.tables import write_csv

FOLDER_IMAGE_SIZE = 96


_PUBLISHED = {Source.CIFAR10: binaries.CIFAR10, Source.STL10: binaries.STL10}
_NAMES = {
    **{f"syn-ce-{subset}": Source.GENERATED for subset in syn_ce.SUBSETS},
    **dict.fromkeys(("mnist", "kmnist", "fashion-mnist"), Source.IDX),
    "cifar10": Source.CIFAR10,
    "stl10": Source.STL10,
}


def identify(data: str | Path) -> Source:
    """A folder wins over a name, so that adding a name never changes what a command reads."""
    if data and Path(data).is_dir():
        if idx.is_idx_folder(Path(data)):
            return Source.IDX
        found = (source for source, files in _PUBLISHED.items() if files.locate(Path(data)))
        return next(found, Source.IMAGE_FOLDER)
    if Path(data).suffix.lower() == ".npy" and Path(data).is_file():
        return Source.FEATURES
    if data in _NAMES:
        return _NAMES[str(data)]
    cure = "; unpack an archive first, and give a label file with --labels"
    raise UserError(
        f"{str(data)!r} is neither a folder nor a .npy file nor one of {', '.join(_NAMES)}"
        + (cure if Path(data).is_file() else "")
    )


def read(data: str | Path, options: DataOptions, note: Callable[[str], None]) -> ImageSet:
    """The images of ``data``, with the splits that it and its label file define."""
    problems = Problems()
    described = describe(data, options, problems, note)
    problems.report(note)  # Decoding can take minutes, so other mistakes come first.
    images = with_groups(with_pixels(data, described, options, problems, note), problems)
    problems.report(note)
    return images


def describe(
    data: str | Path, options: DataOptions, problems: Problems, note: Callable[[str], None]
) -> ImageSet:
    """All that ``read`` gives, but with image files not decoded yet."""
    source = identify(data)
    _check_options(data, source, options)
    if source is Source.GENERATED:
        subset, is_soft = str(data).removeprefix("syn-ce-"), options.soft_labels
        return replace(syn_ce.generate(subset, options.fuzzy_labels or is_soft), is_soft=is_soft)
    if source is Source.IMAGE_FOLDER:
        side = options.image_size or FOLDER_IMAGE_SIZE
        names = folders.find_images(Path(data), problems, options.labels, options.image_reader)
        if options.labels is None:
            images = folders.labelled_by_folders(
                Path(data), names, (3, side, side), options, problems
            )
        else:
            images = folders.without_labels(names, (3, side, side))
    elif source is Source.FEATURES:
        images = read_features(Path(data))
    else:
        packed = _read_packed(data, source, labelled=options.labels is None, note=note)
        images = packed.image_set()
        if source is Source.IDX and options.labels is None:
            images = idx.training_on_lone_pair(images, packed.folder, problems)

    images = replace(images, before_records=options.before_records)
    if options.labels is not None:
        folder = Path(data) if source is Source.IMAGE_FOLDER else None
        record = read_label_file(images, folder, options, problems)
        if not options.before_records:
            _add_splits_in_paths(record, images.names, folder is None, problems)
        images = with_record(images, record, options, problems)
    facts = dict(images.facts)
    if options.groups is not None and not images.where("group").any():
        for row, group in enumerate(groups_in_paths(options.groups, images.names)):
            facts[row] = facts.get(row, NO_FACTS)._replace(group=group)
    return replace(images, facts=facts, is_soft=options.soft_labels and bool(images.classes))


def _add_splits_in_paths(
    record: Record, names: Sequence[str], is_published: bool, problems: Problems
) -> None:
    held = folders.held_by_folders(names)
    if is_published and len(voted := set(record.votes.rows.tolist())) and voted <= held.keys():
        return  # Votes on a test split alone, as CIFAR-10H has, make a data set of their own.
    for row, split in held.items():
        if (facts := record.facts.get(row, NO_FACTS)).split == "train":
            problems.error(f"Images under {split}/ whose split is train; mend either", names[row])
        record.facts[row] = facts._replace(split=facts.split or str(split))


def with_pixels(
    data: str | Path,
    described: ImageSet,
    options: DataOptions,
    problems: Problems,
    note: Callable[[str], None],
    use: Use = Use.TRAIN,
) -> ImageSet:
    """What ``describe`` gave, with its image files decoded."""
    if identify(data) is not Source.IMAGE_FOLDER:
        return described
    shape, reader = described.images.shape[1:], options.reader()
    decoded = cached_images(Path(data), described.names, shape, reader, use, problems, note)
    images = replace(described, images=decoded.store, intensity_range=decoded.range)
    bad = {}
    for name, (reason, question) in decoded.unreadable.items():
        if question and use is not Use.SHOW and not options.before_records:
            problems.error(question, f"{name}: {reason}")
        else:
            bad[name] = reason
    if not bad:
        return images
    places = (f"{name}: {reason}" for name, reason in bad.items())
    kept = [row for row, name in enumerate(images.names) if name not in bad]
    if not (options.skip_unreadable and kept):
        cure = "mend or remove them, or add --skip-unreadable" if kept else "no other is left"
        problems.error(f"Cannot read these images; {cure}", *places)
        return images
    problems.note("Skipping images that cannot be read", *places)
    return replace(images.subset(kept), skipped=bad)


def read_without_labels(
    data: str | Path, options: DataOptions, note: Callable[[str], None]
) -> tuple[ImageSet, Tensor]:
    """The images with no class, and the positions of those outside validation and test."""
    source = identify(data)
    _check_options(data, source, options)
    if source is Source.IMAGE_FOLDER:
        side = options.image_size or FOLDER_IMAGE_SIZE
        images = _read_image_files(Path(data), (3, side, side), options, note, Use.TRAIN)
        held = folders.held_by_folders(images.names)
        return images, torch.tensor([row for row in range(len(images.names)) if row not in held])
    if source is Source.GENERATED:
        note(f"{data} takes no label file; to train on a selection, use --selection typical")
        images = describe(data, options, Problems(), note)
    elif source is Source.FEATURES:
        images = read_features(Path(data))
    else:
        images = _read_packed(data, source, labelled=False, note=note).image_set()
    rows = images.rows(Split.TRAIN, Split.UNLABELED)
    unknown = torch.full_like(images.truth, UNKNOWN)
    images = replace(images, classes=(), truth=unknown, labels=unknown, cast=None)
    return images, rows if len(rows) else images.rows(Split.TEST)  # A lone file of images trains.


def read_new_images(
    folder_or_file: str | Path,
    image_shape: Sequence[int],
    note: Callable[[str], None],
    options: DataOptions | None = None,
    use: Use = Use.PREDICT,
) -> ImageSet:
    """Every image, with no label, prepared as for training at ``(channels, height, width)``."""
    channels, height, width = image_shape
    shape, path = (channels, height, width), Path(folder_or_file)
    options = options or DataOptions()
    takes_features = height == width == 1
    if takes_features != (path.is_file() and path.suffix.lower() == ".npy"):
        wanted = "a .npy file of features" if takes_features else "images"
        raise UserError(f"the run was trained on {wanted}, and {path} is not that")
    if takes_features:
        if (found := (data := read_features(path)).images.shape[1]) != channels:
            raise UserError(f"{path} has {found:,} features, and the run takes {channels:,}")
        return data
    if path.is_file():
        pixels, size = read_one(path, shape, options.reader())
        store = ImageStore(pixels[None])
        store.sizes.fill_(size)
        return replace(folders.without_labels([path.name], shape), images=store)

    source = identify(folder_or_file)
    if source is Source.IMAGE_FOLDER:
        return _read_image_files(path, shape, options, note, use=use)
    if source is Source.GENERATED:
        data = describe(folder_or_file, DataOptions(), Problems(), note)
        parts = [batch.numpy() for batch in data.images.batches()]
    else:
        packed = _read_packed(folder_or_file, source, labelled=False, note=note)
        data, parts = packed.image_set(), packed.parts()
    fits = data.images.shape[1:] == shape
    return data if fits else replace(data, images=FittedStore(*parts, shape=shape))


def _read_image_files(
    folder: Path,
    shape: tuple[int, int, int],
    options: DataOptions,
    note: Callable[[str], None],
    use: Use,
) -> ImageSet:
    problems = Problems()
    names = folders.find_images(folder, problems, None, max(options.image_reader, 2))
    listed = folders.without_labels(names, shape)
    images = with_pixels(folder, listed, options, problems, note, use)
    problems.report(note)
    return images


def _read_packed(
    data: str | Path, source: Source, labelled: bool, note: Callable[[str], None]
) -> Packed:
    is_folder = Path(data).is_dir()
    if source is Source.IDX:
        folder = Path(data) if is_folder else named.idx_folder(str(data), note)
        return idx.read_idx_folder(folder, labelled)
    published = _PUBLISHED[source]
    folder = Path(data) if is_folder else named.binaries_folder(published, labelled, note)
    return published.read(folder, labelled)


def _check_options(data: str | Path, source: Source, options: DataOptions) -> None:
    if options.image_size is not None and source is not Source.IMAGE_FOLDER:
        raise UserError(f"--image-size is for folders of image files; {data} has a size of its own")
    if source is Source.GENERATED and (options.labels, options.groups) != (None, None):
        raise UserError(f"{data} is generated with its labels; drop --labels and --groups")
    has_class_folders = options.labels is None and source is Source.IMAGE_FOLDER
    if (options.class_level or 1) > 1 and not has_class_folders:
        raise UserError("--class-level is for class folders, with no --labels; drop it")
    if options.labels is None:
        for name in (*OF_A_LABEL_FILE, *["classes"] * (not has_class_folders)):
            if getattr(options, name) is not None:
                raise UserError(f"{flag(name)} is for a label file; give --labels")


def write_skipped(path: Path, data: ImageSet, note: Callable[[str], None]) -> None:
    """List the files that could not be read, if there are any."""
    if data.skipped:
        write_csv(path, ["image", "reason"], data.skipped.items())
        note(f"{path} lists the {len(data.skipped):,} skipped images")
