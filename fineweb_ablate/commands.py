"""The commands. Each returns what to print: a JSON object for scripts and tables for people."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from rich.console import RenderableType

from fineweb_ablate.errors import UserError
from fineweb_ablate.executor import LocalExecutor
from fineweb_ablate.experiment import Experiment
from fineweb_ablate.export import check_destination, write_export
from fineweb_ablate.funnel import read_problems
from fineweb_ablate.pipeline import Pipeline
from fineweb_ablate.report import notes, terminal
from fineweb_ablate.results import SIGNS, collect
from fineweb_ablate.stages.evaluate import eval_model_task
from fineweb_ablate.stages.graph import Graph
from fineweb_ablate.stages.pretrained import find_model
from fineweb_ablate.stages.train import FIGURES
from training.config import export_name


class Outcome(NamedTuple):
    json: dict[str, Any]
    display: list[RenderableType]
    notes: list[str]


def run(pipeline: Pipeline) -> Outcome:
    pipeline.evaluate()
    return report(pipeline)


def data(pipeline: Pipeline) -> Outcome:
    funnels = pipeline.funnels()
    variants = {name: asdict(funnel) for name, funnel in funnels.items()}
    return Outcome({"variants": variants}, [terminal.funnels(funnels)], notes.on_data(pipeline.experiment, funnels))


def train(pipeline: Pipeline) -> Outcome:
    graph, rows = pipeline.graph, []
    for run in pipeline.train():
        entry = graph.entry(graph.train(run))
        checkpoint = str(entry.path / export_name(graph.config.scale.train.steps))
        rows.append(run._asdict() | {key: entry.counts[key] for key in FIGURES} | {"checkpoint": checkpoint})
    return Outcome({"runs": rows}, [terminal.records(rows)], notes.on_training(graph.experiment, pipeline.funnels()))


def evaluate(pipeline: Pipeline) -> Outcome:
    graph = pipeline.graph
    if graph.config.eval.checkpoint:
        model = find_model("eval.checkpoint", graph.config.eval.checkpoint, graph.store)
        pipeline.executor.ensure(graph.items.values())
        task = eval_model_task(model, graph.item_entries, graph.config)
        pipeline.executor.ensure([task])
        scores = graph.entry(task).counts
        return Outcome(scores, [terminal.task_scores(scores)], notes.on_items(graph))

    last_step = graph.config.scale.train.steps
    rows = [run._asdict() | graph.entry(graph.evals(run)[last_step]).counts for run in pipeline.evaluate()]
    table = terminal.records([{key: row[key] for key in ("variant", "seed", *SIGNS)} for row in rows])
    remarks = notes.on_training(graph.experiment, pipeline.funnels()) + notes.on_items(graph)
    return Outcome({"runs": rows}, [table], remarks)


def report(pipeline: Pipeline) -> Outcome:
    from fineweb_ablate.report.page import write_page

    results = collect(pipeline.graph)
    remarks = notes.on_results(pipeline.graph, results)
    page = write_page(results, remarks)
    summary = {
        "metric": pipeline.config.experiment.metric,
        "verdicts": results.verdicts,
        "scores": results.mean_scores(),
        "runs": [result.run._asdict() | {metric: result.score(metric) for metric in SIGNS} for result in results.runs],
        "missing": [run._asdict() for run in results.missing],
        "report": str(page),
    }
    return Outcome(summary, [*terminal.results(results), f"Report: {page}"], remarks)


def export(pipeline: Pipeline) -> Outcome:
    variants, out = pipeline.experiment.selected_variants, pipeline.config.out
    if out is None or len(variants) > 1:
        raise UserError("export writes one variant to a folder: give variant=NAME and out=DIR.")
    if variants[0] in pipeline.experiment.mixtures:
        raise UserError(f"{variants[0]} is a mixture, which only a run samples. Export each variant that it mixes.")
    out = out.expanduser().absolute()
    check_destination(out)
    shards = pipeline.graph.variant(variants[0]).shards
    clusters = [check.table for check in shards[0].clusters.values()]
    pipeline.ensure_data([*clusters, *(task for s in shards for task in (s.documents, s.texts, s.final_mask))])
    documents = write_export(pipeline.graph, variants[0], out)
    remarks = notes.on_source(pipeline.experiment, read_problems(pipeline.graph, variants[0]))
    return Outcome({"documents": documents, "out": str(out)}, [f"Wrote {documents:,} documents to {out}"], remarks)


COMMANDS: dict[str, Callable[[Pipeline], Outcome]] = {
    "run": run,
    "data": data,
    "train": train,
    "eval": evaluate,
    "report": report,
    "export": export,
}


def execute(command: str, experiment: Experiment) -> Outcome:
    config = experiment.config
    if config.eval.checkpoint and command != "eval":
        raise UserError("eval.checkpoint is for the eval command.")
    for key, folder in (("workdir", config.workdir), ("out", config.out)):
        if folder and (file := next((path for path in (folder, *folder.parents) if path.is_file()), None)):
            raise UserError(f"{key} must be a folder, and {file} is a file.")
    executor = LocalExecutor(config.store, config.executor)
    outcome = COMMANDS[command](Pipeline(Graph(experiment), executor))
    work = {"computed": list(executor.computed.values()), "reused": list(executor.reused.values())}
    return outcome._replace(json=outcome.json | {"notes": outcome.notes} | work)
