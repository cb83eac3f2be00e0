"""What the process that test workers are forked from loads beforehand. See forked_workers.py."""

import gc
from importlib import import_module

MODULES = [
    # First, since it silences a warning that later imports give.
    "forked_workers",
    # multiprocessing runs pytest's script again in each fork.
    "pytest",
    "eval.score",
    "training.loop",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
    "spacy",
]

gc.disable()
for name in MODULES:
    import_module(name)
import_module("fineweb_ablate.stages.registry").all_stages()
# Otherwise each fork's first collection would copy all these pages.
gc.freeze()
gc.enable()
