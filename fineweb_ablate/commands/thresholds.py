"""The thresholds command: derives FineWeb2's thresholds for a language from a reference corpus.

It writes `OUT/LANGUAGE.yml`, with the keys of FineWeb2's published files and `format: 1`. `language_configs=OUT` reads
it.
"""

from pathlib import Path

import yaml

from data_pipeline.thresholds import derive_thresholds
from fineweb_ablate.commands.destinations import Destination, if_local, inputs_of
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.user_files import check_replaceable, write_user_file
from fineweb_ablate.workflow.documents import Documents, only_recipe

FORMAT_VERSION = 1
FEWEST_DOCUMENTS = 100
MOST_DOCUMENTS = 10_000


def destination(experiment: Experiment) -> Destination:
    config = experiment.config
    file = _language_file(config)
    recipe = experiment.recipes[only_recipe(experiment, "thresholds")]
    inputs = [*inputs_of([recipe], config), *if_local("language_model", config.language_model)]
    return Destination(str(file), is_folder=False, inputs=inputs)


def thresholds(experiment: Experiment, documents: Documents) -> Outcome:
    config = experiment.config
    file = check_replaceable(_language_file(config), config.store)
    recipe = only_recipe(experiment, "thresholds")
    language = str(config.language)
    # A missing word splitter or language model should stop the command before the corpus is built.
    bind("gopher", None, {"language": language}).try_out()
    identify_language = bind("language", None, {"language": language, "model": config.language_model})
    identify_language = identify_language.pinned(config.store)
    identify_language.try_out()

    texts = [document.text for document in documents.sample(recipe, MOST_DOCUMENTS, seed=0)]
    if len(texts) < FEWEST_DOCUMENTS:
        raise UserError(f"A reference corpus needs {FEWEST_DOCUMENTS} documents, and {recipe} keeps {len(texts)}.")
    values = derive_thresholds(texts, language, identify_language.fetched_arguments()["model"], config.tail)
    text = yaml.safe_dump({"format": FORMAT_VERSION} | values, allow_unicode=True, default_flow_style=None)
    write_user_file(file, text, config.store)
    message = f"Wrote {file} from {len(texts):,} documents. Use it with language_configs={config.out}"
    return Outcome({"out": str(file), "documents": len(texts), "thresholds": values}, [text, message], [])


def _language_file(config: Config) -> Path:
    if not (config.language and config.out):
        raise UserError("thresholds needs a language, such as language=spa_Latn, and a folder as out=DIR.")
    return Path(config.out) / f"{config.language}.yml"
