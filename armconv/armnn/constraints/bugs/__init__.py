"""Valid graphs that Arm NN accepts, and then computes wrongly or crashes on."""

from armconv.armnn.constraints.bugs import (
    compute_library,
    cpu_ref,
    functions,
    later_releases,
    loader,
    long_sums,
    old_releases,
    optimize,
    rounding,
    saturation,
    shared_memory,
    single_layer,
    windows,
)

BUGS = (
    *single_layer.CONSTRAINTS,
    *loader.CONSTRAINTS,
    *optimize.CONSTRAINTS,
    *cpu_ref.CONSTRAINTS,
    *compute_library.CONSTRAINTS,
    *rounding.CONSTRAINTS,
    *saturation.CONSTRAINTS,
    *windows.CONSTRAINTS,
    *functions.CONSTRAINTS,
    *long_sums.CONSTRAINTS,
    *old_releases.CONSTRAINTS,
    *later_releases.CONSTRAINTS,
    *shared_memory.CONSTRAINTS,
)
