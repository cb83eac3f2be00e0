"""The fetch command: brings all that an experiment needs from the network into the caches and the store."""

from data_pipeline.models import OnHub
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.experiment.scale import GPT2
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.assets import ASSETS, fetch
from fineweb_ablate.inputs.pretrained import fetch_model
from fineweb_ablate.stages.extract import SCREEN_MODEL
from fineweb_ablate.store.tasks import Task, walk
from fineweb_ablate.workflow.order import Pipeline

# With no experiment: those of the fineweb recipe.
DEFAULT_ASSETS = ["lid.176.ftz", "url-blocklist"]


def needed_assets(graph: Graph) -> list[str]:
    """Those that the data stages read."""
    if not graph.experiment.variants:
        return DEFAULT_ASSETS
    names = []
    for recipe in map(graph.experiment.recipes.__getitem__, graph.experiment.chosen_recipes):
        names += [str(path) for step in recipe.steps if step.call for path in step.call.paths if str(path) in ASSETS]
        names += [SCREEN_MODEL] if recipe.source.screen_language else []
        names += ["olmo-eval.zip"] if recipe.source.format == "sample" else []
    return list(dict.fromkeys(names))


def all_assets(graph: Graph) -> list[str]:
    config = graph.config
    wanted = {"gpt2-tokenizer.json": config.scale.tokenizer == GPT2}
    wanted["olmo-eval.zip"] = "packaged" in (config.eval.data, config.eval.held_out)
    return list(dict.fromkeys([*needed_assets(graph), *(name for name in wanted if wanted[name])]))


def downloads(graph: Graph, recipe: str) -> list[Task]:
    """A file that is extracted already is not needed again."""
    remote = graph.extracts(recipe).downloads
    return [download for extract, download in remote.items() if not graph.entry(extract).is_complete()]


def fetch_all(pipeline: Pipeline) -> Outcome:
    graph = pipeline.graph
    assets = {name: str(fetch(name)) for name in all_assets(graph)}
    pipeline.executor.ensure([graph.tokenizer])
    pipeline.load_items()
    models = [model for model in (graph.start, graph.checkpoint) if model and not model.files]
    for model in models:
        fetch_model(model)
    recipes = graph.experiment.chosen_recipes if graph.experiment.variants else []
    tasks = list(walk(task for name in recipes for task in graph.variant(name).funnel_tasks))
    pipeline.try_out(tasks + (graph.contamination_tasks if recipes else []), recipes)
    calls = [step.call for name in recipes for step in graph.experiment.recipes[name].steps if step.call]
    on_hub = dict.fromkeys(str(path) for call in calls for path in call.paths if isinstance(path, OnHub))
    files = {task.key: task for name in recipes for task in downloads(graph, name)}
    files = files if graph.config.inputs else {}
    pipeline.executor.ensure(files.values())
    summary = {
        "assets": assets,
        "items": list(graph.items),
        "models": [*(model.location for model in models), *on_hub],
        "input_files": len(files),
    }
    parts = {"Assets": assets, "Items": graph.items, "Models": summary["models"]}
    lines = [f"{title}: {', '.join(names)}" for title, names in parts.items() if names]  # type: ignore[arg-type]
    return Outcome(summary, [*lines, f"Remote input files: {len(files):,}", "All is here and verified."], [])
