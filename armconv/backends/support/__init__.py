"""Whether a backend of a release takes a layer as it is configured, answered without Arm NN."""

from armconv.backends.support.verdicts import Refusal, oldest_release, refusals

__all__ = ["Refusal", "oldest_release", "refusals"]
