"""The report and dashboard commands. They read the store, and compute nothing."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from fineweb_ablate.commands.last_report import last_report_or, one_report_at_a_time
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.config.compose import compose
from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.outside import NOT_TRACKED
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report import terminal
from fineweb_ablate.report.ladder_json import scales_json
from fineweb_ablate.report.pages import file_stem
from fineweb_ablate.report.rule_figures import figures_json
from fineweb_ablate.report.table import Table
from fineweb_ablate.report.tables import all_tables
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.evidence import record_evidence
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.ladder import findings_of, stored_rungs
from fineweb_ablate.tracking.tracker import Tracker


def report(stored: StoredExperiment, config: Config) -> Outcome:
    def make_report() -> Outcome:
        outcome, problems = _report_and_track(stored, config, resend=False)
        return outcome._replace(notes=outcome.notes + problems)

    if config.tracker.name == "none":
        return last_report_or(make_report, stored)
    with one_report_at_a_time(stored):
        return make_report()


def dashboard(stored: StoredExperiment, config: Config) -> Outcome:
    """As `report`, but everything is sent again, and a failure to send is the command's."""
    with one_report_at_a_time(stored):
        outcome, problems = _report_and_track(stored, config, resend=True)
    if problems:
        raise StageFailed("\n".join(problems))
    return outcome


def report_on_file(experiment: Experiment) -> Outcome:
    """`report scores=FILE`, for another trainer's scores."""
    from fineweb_ablate.results.imported import import_findings
    from fineweb_ablate.results.joined import stored_data

    config = experiment.config
    if config.only_variant or config.seed is not None or config.tracker.name != "none":
        raise UserError("scores is for the report command, which then takes no variant, seed or tracker.")
    if config.checkpoints:
        raise UserError("Give either scores or checkpoints: each is the whole of another trainer's runs.")
    joined = stored_data(experiment, partial(_ready_to_run, experiment))
    findings = import_findings(Path(str(config.scores)), experiment, joined)
    return _written(findings, all_tables(findings), file_stem(findings.name, experiment.sweep_id), config.store)


def _ready_to_run(outlined: Experiment) -> Experiment:
    """The experiment with its plug-ins loaded, as `data` would have it."""
    line = outlined.command_line.without("scores")
    overrides = (*line.overrides, f"workdir={outlined.config.workdir}")
    composed, _ = compose(replace(line, overrides=overrides, edition=None))
    return composed[outlined.sweep_position].experiment


def _report_and_track(stored: StoredExperiment, config: Config, resend: bool) -> tuple[Outcome, list[str]]:
    """The report, and what could not be sent."""
    catalog = stored.catalog
    if catalog.outside and config.tracker.name != "none":
        raise UserError(NOT_TRACKED)
    at_each_scale = list(stored_rungs(stored).values()) or [stored]
    trackers = [Tracker(config.tracker, stored.store, resend=resend) for _ in at_each_scale]
    for rung, tracker in zip(at_each_scale[:-1], trackers, strict=False):
        with tracker:
            _follow(rung, tracker)
    with trackers[-1] as tracker:
        # Runs are worth sending even if there is nothing to judge yet.
        _follow(stored, tracker)
        findings = findings_of(stored)
        tables = all_tables(findings)
        # A narrowed report is not the experiment's: it gets its own files, and is no summary.
        seed = None if stored.seed is None else f"seed{stored.seed}"
        stem = file_stem(catalog.name, stored.typed_variant, seed, catalog.sweep_id)
        outcome = _written(findings, tables, stem, stored.store.folder)
        for rung_findings, rung in zip(findings.at_each_scale, at_each_scale, strict=False):
            record_evidence(rung_findings, rung)
        if not stored.is_narrowed:
            tracker.summarise(catalog, tables)
    notes = [*outcome.notes, *(note for tracker in trackers for note in tracker.notes)]
    problems = [problem for tracker in trackers for problem in tracker.problems]
    return outcome._replace(experiment=stored, notes=notes), problems


def _follow(stored: StoredExperiment, tracker: Tracker) -> None:
    tracker.follow(stored.catalog, [entries.run for entries in stored.runs_of_all_variants], trains_them=False)


def _written(findings: Findings, tables: Mapping[str, Table], stem: str, store: Path) -> Outcome:
    """Write the report's files, and say what they say."""
    from fineweb_ablate.report.files import write_report

    files = write_report(findings, tables, stem, store)
    # In a ladder, each run says which scale it is of.
    labelled: list[tuple[dict[str, str], Findings]] = [({}, findings)]
    if findings.ladder:
        labelled = [({"scale": rung.name}, rung.findings) for rung in findings.ladder.rungs]
    summary = {
        "metric": findings.metric,
        "verdicts": findings.verdicts,
        "scores": findings.mean_scores(),
        "runs": [
            result.run._asdict()
            | scale
            | {metric: result.score(metric) for metric in at_scale.metrics}
            | result.corpus_scores()
            for scale, at_scale in labelled
            for result in at_scale.runs
        ],
        "missing": [
            run._asdict() | scale | {"reason": reason}
            for scale, at_scale in labelled
            for run, reason in at_scale.missing.items()
        ],
        **scales_json(findings),
        "sweep": {name: swept._asdict() for name, swept in findings.sweep.items()},
        "overlap": {name: overlap._asdict() for name, overlap in findings.overlap.items()},
        "rewrites": {name: funnel.rewrites for name, funnel in findings.funnels.items() if funnel.rewrites},
        **figures_json(findings),
        "departures": list(findings.departures),
        "tables": files.tables,
        "figures": files.figures,
        "methods": files.methods,
        "report": str(files.page),
    }
    return Outcome(summary, [*terminal.results(findings, tables), f"Report: {files.page}"], list(findings.notes))
