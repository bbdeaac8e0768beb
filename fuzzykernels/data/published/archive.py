"""Take known files out of a tar archive."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path

from fuzzykernels.errors import UserError

MAX_BYTES = 4 * 2**30  # STL-10 unpacks to 2.9 GiB.


def extract(archive: Path, names: Collection[str], folder: Path) -> None:
    """Write the regular files called ``names``, from any depth, straight into ``folder``.

    No path, link or permission in the archive is followed, so nothing can land elsewhere.
    """
    wanted, total = set(names), 0
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if (total := total + member.size) > MAX_BYTES:
                    raise UserError(
                        f"{archive} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB; "
                        "remove it, or replace it with the published archive"
                    )
                name = member.name.rpartition("/")[2]
                if name in wanted and member.isfile() and (source := tar.extractfile(member)):
                    with source, (folder / name).open("wb") as file:
                        shutil.copyfileobj(source, file)
                    wanted.remove(name)
            # gzip checks its CRC only at the end, past the padding where tar stops reading.
            assert tar.fileobj is not None
            tar.fileobj.read(2**20)
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{archive} is damaged or cut short; remove it or replace it") from error
    if wanted:
        raise UserError(f"{archive} lacks {', '.join(sorted(wanted))}; remove it or replace it")
