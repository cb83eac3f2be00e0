"""The stage that scores a few given texts with a classifier, for `classifier test`."""

from collections.abc import Sequence

import numpy as np

from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.stages.classify import classifier_scores
from fineweb_ablate.stages.formats import VALUES_FILE
from fineweb_ablate.store.tasks import Counts, Output, Stage


def score(out: Output, texts: Sequence[str], call: Call, device: str) -> Counts:
    np.save(out / VALUES_FILE, classifier_scores(texts, call, device))
    return {"documents": len(texts)}


SCORE = Stage("score", version=2, function=score, uses_accelerator=True)
