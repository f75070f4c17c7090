"""Look for near-duplicates, outliers and labels that are probably wrong."""

import numpy as np

from everlearn.indexing.results import AuditResult, Outlier, SuspectLabel
from everlearn.indexing.searching import Searcher


def audit(searcher: Searcher) -> AuditResult:
    values = searcher.vectors.values[np.flatnonzero(searcher.is_live)]
    near = searcher.nearest(values, 6) if len(values) > 6 else []
    duplicates = {
        tuple(sorted(n.id for n in own if n.score > own[0].score - 0.005)) for own in near
    }
    strangest = sorted(near, key=lambda own: own[1].score)[: len(near) // 100]
    suspects = [
        SuspectLabel(own.id, own.label, others[0].label, 1.0)
        for own, *others in near
        if own.label
        and others[0].label
        and {n.label for n in others} == {others[0].label} - {own.label}
    ]
    outliers = [Outlier(own[0].id, own[0].label, 1 - own[1].score) for own in strangest]
    return AuditResult(
        [list(ids) for ids in sorted(duplicates) if len(ids) > 1], outliers, suspects
    )
