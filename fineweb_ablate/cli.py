"""The command line: arguments in; tables or one JSON object, and an exit status, out."""

import argparse
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

from fineweb_ablate.errors import FAILURES, USER_ERRORS, Terminated, UserError, describe
from fineweb_ablate.store.command_line import CommandLine

COMMANDS = {
    "run": "do everything that an experiment still lacks, then report",
    "plan": "show what is stored and what is left, its cost and the token supply; computes nothing",
    "fetch": "download and verify all that an experiment needs from the network",
    "status": "show each stage's and run's progress, and the cause of each failure",
    "cancel": "stop an experiment's jobs and commands",
    "data": "build variants and print their funnels",
    "train": "train the selected runs",
    "eval": "score runs, or the model given as eval.checkpoint=",
    "report": "print the verdicts and write the HTML report, also for scores=FILE.csv; computes nothing",
    "dashboard": "rebuild an experiment's wandb runs from the store",
    "inspect": "show what a variant's rules remove, or one rule=NAME, or why document=ID was dropped",
    "discover": "propose rules that tell good=CORPUS from bad=CORPUS, as an experiment",
    "select": "search for the best set of candidate steps within budget=RUNS, and confirm it",
    "export": "write a variant to out=DIR, as Parquet with a data set card or as format=nanotron",
    "classifier": "label documents with a teacher, train a student, or test one: classifier label|train|test",
    "thresholds": "derive FineWeb2's thresholds for a language from a reference corpus",
    "gc": "list the store entries that no experiment uses; delete=true deletes them",
}
EXAMPLES = """examples:
  fineweb-ablate run experiment=demo
  fineweb-ablate data variant=fineweb source=warc source.path=crawl/ rules.short_lines.max=0.5
  fineweb-ablate run -m variant=base rules.words.min=20,50,100 seed=1,2,3 executor=slurm
  fineweb-ablate run --config-dir conf experiment=mine json=true"""


def _parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="fineweb-ablate",
        description=f"Pretraining-data ablations: crawl in, verdict out.\n\ncommands:\n{commands}",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="one job for each of KEY=a,b,c")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with your own experiment/, variant/, ...")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration and exit")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument("--version", action="version", version=version("fineweb-ablate"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    # Imports and the stage graph make many objects that all live on.
    gc.set_threshold(50_000)
    try:
        _dispatch(arguments)
    except (*USER_ERRORS, *FAILURES) as error:
        print(describe(error), file=sys.stderr)
        return 2 if isinstance(error, USER_ERRORS) else 1
    except KeyboardInterrupt as interruption:
        print("Interrupted. Finished work is stored: run the command again to go on.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    return 0


def _dispatch(arguments: argparse.Namespace) -> None:
    from fineweb_ablate.commands.dispatch import outcomes
    from fineweb_ablate.config.compose import show_config
    from fineweb_ablate.executors.worker import supervising_workers
    from fineweb_ablate.report.terminal import show

    overrides = arguments.overrides
    if arguments.command == "classifier":
        overrides = [f"classifier.action={word}" if word.isalpha() else word for word in overrides]
    line = CommandLine(tuple(overrides), arguments.config_dir, arguments.multirun)
    if arguments.cfg:
        show_config(line, arguments.cfg, arguments.resolve)
        return
    if arguments.resolve:
        raise UserError("--resolve goes with --cfg.")
    outputs: list[dict] = []
    with _stdout_reserved() as stdout, supervising_workers():
        for config, outcome in outcomes(arguments.command, line):
            show(outcome.display, outcome.notes, sys.stderr if config.json else stdout)
            if config.json:
                outputs.append(outcome.json)
        if outputs:
            only = outputs[0] if len(outputs) == 1 else {}
            print(
                json.dumps(only | ({"jobs": outputs} if line.multirun or not only else {}), allow_nan=False),
                file=stdout,
            )


@contextmanager
def _stdout_reserved() -> Iterator[TextIO]:
    """Standard output, for the caller alone. What libraries, plug-ins and workers print goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as stdout:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield stdout
        finally:
            os.dup2(stdout.fileno(), 1)
