"""The commands that build and report. Each returns what to print: a JSON object for scripts and tables for people."""

from collections.abc import Callable
from dataclasses import asdict

from fineweb_ablate.commands.classifier.command import classifier
from fineweb_ablate.commands.discover import discover
from fineweb_ablate.commands.export.command import export
from fineweb_ablate.commands.fetch import fetch_all
from fineweb_ablate.commands.gc import collect_garbage
from fineweb_ablate.commands.inspect.command import inspect
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.plan.command import plan
from fineweb_ablate.commands.status import cancel, status
from fineweb_ablate.commands.thresholds import thresholds
from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import notes, paper, tables, terminal
from fineweb_ablate.results.evidence import record_evidence
from fineweb_ablate.stages.train import FIGURES
from fineweb_ablate.tracking.tracker import Tracker
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.workflow.order import Pipeline
from training.config import export_name


def run(pipeline: Pipeline) -> Outcome:
    pipeline.make_runs(scored=True)
    return report(pipeline)


def data(pipeline: Pipeline) -> Outcome:
    funnels = pipeline.funnels()
    variants = {name: asdict(funnel) for name, funnel in funnels.items()}
    table = terminal.render(tables.funnel(funnels))
    remarks = notes.on_data(pipeline.experiment, funnels) + notes.on_decontamination(pipeline.graph, funnels)
    return Outcome({"variants": variants}, [table], remarks)


def train(pipeline: Pipeline) -> Outcome:
    graph, rows = pipeline.graph, []
    for run in pipeline.make_runs(scored=False):
        entry = graph.entry(graph.train(run))
        checkpoint = str(entry.path / export_name(graph.config.scale.train.steps))
        rows.append(run._asdict() | {key: entry.counts[key] for key in FIGURES} | {"checkpoint": checkpoint})
    return Outcome({"runs": rows}, [terminal.records(rows)], notes.on_training(graph, pipeline.funnels()))


def evaluate(pipeline: Pipeline) -> Outcome:
    graph = pipeline.graph
    if graph.checkpoint:
        pipeline.load_items()
        pipeline.executor.ensure(tasks := graph.checkpoint_evals())
        scores = graph.scores(tasks)
        return Outcome(scores, terminal.model_scores(scores), notes.on_items(graph))

    last_step = graph.config.scale.train.steps
    rows = [run._asdict() | graph.scores(graph.evals(run)[last_step]) for run in pipeline.make_runs(scored=True)]
    table = terminal.records(
        [{key: row[key] for key in ("variant", "seed", *METRICS) if row.get(key) is not None} for row in rows]
    )
    return Outcome({"runs": rows}, [table], notes.on_training(graph, pipeline.funnels()) + notes.on_items(graph))


def report(pipeline: Pipeline) -> Outcome:
    from fineweb_ablate.report.files import write_report
    from fineweb_ablate.results.imported import import_results
    from fineweb_ablate.results.stored import collect

    graph, file = pipeline.graph, pipeline.config.scores
    results = import_results(file, graph.experiment) if file else collect(graph)
    remarks = notes.on_verdicts(results) + ([] if file else notes.on_stored(graph, results))
    departures = [] if file else paper.departures(graph)
    shown = tables.all_tables(results) | ({} if file else paper.tables(results))
    page, table_files = write_report(results, shown, remarks, departures, graph.experiment)
    if not file:
        pipeline.tracker.summarise(shown)
        record_evidence(graph, results.verdicts)
    summary = {
        "metric": results.metric,
        "verdicts": results.verdicts,
        "scores": results.mean_scores(),
        "runs": [run.run._asdict() | {metric: run.score(metric) for metric in results.metrics} for run in results.runs],
        "missing": [run._asdict() | {"reason": reason} for run, reason in results.missing.items()],
        "sweep": {name: point._asdict() for name, point in results.sweep.items()},
        "overlap": {name: own._asdict() for name, own in results.overlap.items()},
        "departures": departures,
        "tables": table_files,
        "report": str(page),
    }
    return Outcome(summary, [*terminal.results(results, shown), f"Report: {page}"], remarks)


def dashboard(pipeline: Pipeline) -> Outcome:
    if pipeline.config.tracker.name == "none":
        raise UserError("dashboard needs tracker=wandb.")
    pipeline.tracker.rebuild()
    return report(pipeline)


COMMANDS: dict[str, Callable[[Pipeline], Outcome]] = {
    "run": run,
    "data": data,
    "train": train,
    "eval": evaluate,
    "report": report,
    "dashboard": dashboard,
    "export": export,
    "inspect": inspect,
    "discover": discover,
    "classifier": classifier,
    "thresholds": thresholds,
    "plan": plan,
    "fetch": fetch_all,
    "status": status,
    "cancel": cancel,
    "gc": collect_garbage,
}


def carry_out(command: str, graph: Graph, executor: LocalExecutor) -> Outcome:
    with Tracker(graph) as tracker:
        outcome = COMMANDS[command](Pipeline(graph, executor, tracker))
    if command == "dashboard" and tracker.problems:
        raise StageFailed("\n".join(tracker.problems))
    # Variants that a narrowed command leaves out may have other entries under the same labels.
    if executor.ledger and not graph.experiment.is_narrowed:
        executor.ledger.finish(is_whole=command == "run")
    return outcome._replace(notes=outcome.notes + tracker.problems + tracker.notes)
