"""Choose the objects that the catalogue lists."""

from collections.abc import Callable

import numpy as np
from astropy.table import Table, vstack

from cubeflow.core.sky_positions import column
from cubeflow.detection.finder import SEED_RELIABILITY, Accepted


def listed_objects(
    tables: Callable[..., tuple[Table, Table]], cut: float, accepted: Accepted | None
) -> tuple[Table, Table]:
    """The catalogue and lines of the objects that reach the reliability `cut`, and then of those accepted.

    `tables(min_reliability=...)` makes both tables for any cut.
    """
    catalog, lines = tables(min_reliability=cut)
    if accepted is None or cut <= SEED_RELIABILITY or (lost := accepted.absent_from(catalog, lines)) is None:
        return catalog, lines
    weak, weak_lines = tables(min_reliability=SEED_RELIABILITY)
    weak = weak[lost.among(weak, weak_lines)]
    ids = dict(zip(weak["id"], range(len(catalog) + 1, len(catalog) + len(weak) + 1), strict=True))
    weak_lines = weak_lines[np.isin(weak_lines["source"], weak["id"])]
    weak["id"][:], weak_lines["source"][:] = list(ids.values()), [ids[n] for n in weak_lines["source"]]
    # Without its line, an emitter's continuum was listed as a source of its own.
    shared = np.isin(column(catalog, "continuum_snr"), column(weak, "continuum_snr"))
    is_host = shared & (catalog["n_lines"] == 0)
    return vstack([catalog[~is_host], weak]), vstack([lines, weak_lines])
