"""The quick tier's results stand for the real command's."""

import pytest
from support import RUN, ablate


def stored_bytes(store, pattern):
    return {file.relative_to(store): file.read_bytes() for file in store.glob(pattern)}


@pytest.mark.processes
def test_real_workers_store_the_same_tokens_weights_and_scores_to_the_bit(copy):
    ablate("eval", *RUN, "variant=raw", "seed=1", "workdir=real", "executor.workers=1", cwd=copy, in_own_process=True)
    for pattern in ("stream/*/tokens.bin", "train/*/step-*/model.safetensors", "eval/*/results.jsonl"):
        real = stored_bytes(copy / "real/store", pattern)
        forked = stored_bytes(copy / "workdir/store", pattern)
        assert real and real.items() <= forked.items()
