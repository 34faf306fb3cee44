"""How often simulated galaxies get one mask each: `python tests/benchmarks/deblending.py`.

The fields are like those of the training, with other seeds. A galaxy counts if its ideal S/N is above 10.
"""

from collections import Counter

import numpy as np

from cubeflow.radio.masking.join import join_pieces, learnt_odds
from cubeflow.radio.masking.train.odds import Truth, simulated_cutouts
from cubeflow.radio.masking.train.scenes import SYSTEM

counts = Counter()
for seed in range(2000, 2020):
    for cutout in simulated_cutouts(seed):
        truth, beam = Truth(cutout), np.pi * np.sqrt(np.linalg.det(cutout.grid.beam))
        owners = truth.owners(join_pieces(truth.pieces, lambda pieces, _: learnt_odds(pieces))[1])
        bright = [n for n in truth.numbers if n and (cutout.light[cutout.owner == n] ** 2).sum() > 100 * beam]
        for number in bright:
            alone = sum(other // SYSTEM == number // SYSTEM for other in bright) == 1
            masks = ("no mask of its own", "one mask", "split")[min((owners == number).sum(), 2)]
            counts["alone" if alone else "with a neighbour", masks] += 1
for key, count in sorted(counts.items()):
    print(*key, count, sep=", ")
