"""Label files."""


def apply_label_file(images, folder, options, problems):  # type: ignore[no-untyped-def]
    raise NotImplementedError
