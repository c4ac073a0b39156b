"""Chooses the layers to keep in float32, so that `verify`'s judge accepts the outputs that a device will give."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

from armconv.accuracy.differences import Comparer
from armconv.accuracy.judging import Judge
from armconv.accuracy.limits import Limit, Precision, coarsest, precision_on_device
from armconv.accuracy.source_runs import Outputs, SourceRun
from armconv.accuracy.standards import output_standards
from armconv.base.options.groups import TaskOptions
from armconv.compiler.float16.losses import Unit, most_useful
from armconv.compiler.float16.simulation import Simulation
from armconv.frontend.samples import Feeds, Samples
from armconv.ir.graph import Layer, Network

# The simulated errors of sums are this many times a device's. It rounds otherwise, and other inputs will do worse.
_MARGIN = 1.4
_MARGIN_ON_NOISE = 2
# Losses are estimates, so the list of useful layers aims at this share of the loss that is allowed.
_AIM = 0.8
# What a decision that changed without excuse counts as, and the most that any error does, as shares of the limit.
_CHANGED_DECISION = 2
_LARGEST_SHARE = 1000
# Real samples are worth a longer search than noise, which says less about them.
_HALVINGS = 30
_HALVINGS_ON_NOISE = 8
_LEAST_HALVINGS = 4
_CACHED_TRIALS = 3


def layers_to_keep(
    network: Network,
    source: Network,
    aims: TaskOptions,
    samples: Samples,
    choose: Callable[[Collection[Layer]], set[Layer]],
) -> list[Layer]:
    """The layers of the float32 network that must stay so for each sample to pass, the most useful first.

    `source` is the network as parsed. `choose` gives the layers that become float16 if some are kept.
    """
    judges = _judges(source, aims)
    is_noise = len(samples.random_inputs) == len(network.inputs)
    margin, halvings = (_MARGIN_ON_NOISE, _HALVINGS_ON_NOISE) if is_noise else (_MARGIN, _HALVINGS)
    simulation = Simulation(network, margin)

    @functools.lru_cache(_CACHED_TRIALS)
    def trial(index: int) -> _Trial:
        return _Trial(simulation, source, judges, samples[index])

    @functools.cache
    def share(index: int, kept: tuple[Layer, ...]) -> float:
        return trial(index).share(choose(kept))

    def with_fewest(kept: tuple[Layer, ...], useful: Sequence[Unit], failing: Sequence[int]) -> tuple[Layer, ...]:
        """Add the fewest of the first useful units with which all those samples pass or, failing that, all."""
        choices = list(itertools.accumulate(useful, initial=kept))

        def suffices(count: int) -> bool:
            return all(share(index, choices[count]) <= 1 for index in failing)

        return choices[bisect.bisect_left(range(len(useful)), True, lo=1, key=suffices)]

    aim = _AIM
    kept: tuple[Layer, ...] = ()
    failing: Sequence[int] = range(len(samples))
    while in_float16 := choose(kept):
        # Keeping more layers does no harm to a sample that has passed.
        shares = {index: share(index, kept) for index in failing}
        failing = sorted((index for index in failing if shares[index] > 1), key=shares.__getitem__, reverse=True)
        if not failing:
            break
        worst = failing[0]
        order = [layer for layer in network.topological_order() if layer in in_float16]
        useful = most_useful(order, trial(worst).loss, aim / shares[worst] ** 2, halvings)
        kept = with_fewest(kept, useful, failing)
        # Each further round is bolder and shorter, so that there are few.
        aim /= 2
        halvings = max(halvings // 2, _LEAST_HALVINGS)
    return list(kept)


def _judges(source: Network, aims: TaskOptions) -> list[Judge]:
    """The judge that `verify` will have and, for --min-snr, one that holds each part of each output to that."""
    own = coarsest(source, precision_on_device)
    precisions = {layer.name: max(own[layer], Precision.FLOAT16) for layer in source.outputs}
    judges = [Judge(source, output_standards(source, precisions, aims))]
    if aims.min_snr is not None:
        standards = output_standards(source, precisions)
        for standard in standards.values():
            if not standard.is_exact:
                standard.limit = Limit(of_rms=10 ** (-aims.min_snr / 20), steps=1)
        judges.append(Judge(source, standards))
    return judges


class _Trial:
    """One sample, on which choices of layers are judged against the float32 network."""

    def __init__(self, simulation: Simulation, source: Network, judges: Sequence[Judge], feeds: Feeds) -> None:
        self._simulation = simulation
        self._judges = judges
        outputs, self._states = simulation.run_in_float32(feeds)
        self._expected = SourceRun(source, feeds, outputs)

    def _comparers(self, actual: Outputs) -> Iterator[Comparer]:
        return (each for judge in self._judges for _, each in judge.comparers(self._expected, actual))

    def share(self, in_float16: Collection[Layer]) -> float:
        """The worst output's error as a share of its limit: above 1 is too much."""
        actual = self._simulation.run(self._states, in_float16)
        differences = [comparer.difference(actual) for comparer in self._comparers(actual)]
        shares = [max(each.share, _CHANGED_DECISION * each.decisions.is_too_many) for each in differences]
        return min(max(shares), _LARGEST_SHARE)

    def loss(self, in_float16: Collection[Layer]) -> float:
        """The square of the largest error that these layers cause, by the judge's own measure."""
        actual = self._simulation.run(self._states, in_float16)
        distances = [each.distances(self._expected.outputs, actual).max() for each in self._comparers(actual)]
        return min(float(max(distances)), _LARGEST_SHARE) ** 2
