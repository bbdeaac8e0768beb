"""``python -m fuzzykernels``."""

import sys

from fuzzykernels.cli import main

if __name__ == "__main__":
    sys.exit(main())
