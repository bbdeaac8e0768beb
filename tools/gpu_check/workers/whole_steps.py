"""Times whole training steps beside the plain trainer."""

from functools import partial

from fuzzykernels.bench.training.compare import compare_steps
from fuzzykernels.bench.training.recipes import RECIPES
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks

if __name__ == "__main__":
    run_checks({name: partial(compare_steps, name, DEVICE, REHEARSAL) for name in RECIPES})
