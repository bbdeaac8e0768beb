import sys
from pathlib import Path

# `tools` is not installed. Last on the path, so that the checkout shadows no installed package.
sys.path.append(str(Path(__file__).parents[2]))
