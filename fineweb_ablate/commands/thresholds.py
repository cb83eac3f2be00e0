"""The thresholds command: writes a language's file for `language_configs`, from a reference corpus."""

from pathlib import Path

import yaml

from data_pipeline.thresholds import derive_thresholds
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.store.user_files import check_replaceable, write_own
from fineweb_ablate.workflow.documents import Documents, only_recipe

FORMAT_VERSION = 1
FEWEST_DOCUMENTS, MOST_DOCUMENTS = 100, 10_000


def thresholds(experiment: Experiment, documents: Documents) -> Outcome:
    config = experiment.config
    if not (config.language and config.out):
        raise UserError("thresholds needs a language, such as language=spa_Latn, and a folder as out=DIR.")
    recipe = only_recipe(experiment, "thresholds")
    file = check_replaceable(Path(config.out) / f"{config.language}.yml", config.store)
    bind("gopher", None, {"language": config.language}).try_out()
    identify = bind("language", None, {"language": config.language, "model": config.language_model})
    (identify := identify.pinned(config.store)).try_out()
    texts = [document.text for document in documents.sample(recipe, MOST_DOCUMENTS, 0)]
    if len(texts) < FEWEST_DOCUMENTS:
        raise UserError(f"A reference corpus needs {FEWEST_DOCUMENTS} documents, and {recipe} keeps {len(texts)}.")
    values = derive_thresholds(texts, config.language, identify.fetched_arguments()["model"], config.tail)
    text = yaml.safe_dump({"format": FORMAT_VERSION} | values, allow_unicode=True, default_flow_style=None)
    write_own(file, text, config.store)
    said = f"Wrote {file} from {len(texts):,} documents. Use it with language_configs={config.out}"
    return Outcome({"out": str(file), "documents": len(texts), "thresholds": values}, [text, said], [])
