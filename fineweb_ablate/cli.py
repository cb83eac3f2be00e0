"""The command line: arguments in; tables or one JSON object, and an exit status, out."""

import argparse
import atexit
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from fineweb_ablate import api
from fineweb_ablate.commands.registry import COMMANDS, Command
from fineweb_ablate.errors import StageFailed, Terminated, UserError, describe
from fineweb_ablate.process_state import environment_restored

if TYPE_CHECKING:
    from fineweb_ablate.commands.outcome import Outcome
    from fineweb_ablate.experiment.settings import Config

PROGRAM = "fineweb-ablate"
EXAMPLES = f"""examples:
  {PROGRAM} run experiment=demo
  {PROGRAM} run -m variant=base rules.words.min=20,50,100 seed=1,2,3 executor=slurm
  {PROGRAM} run --config-dir conf experiment=mine json=true

`{PROGRAM} COMMAND --help` shows a command's own keys."""
SHARED_KEYS = "Every command takes workdir=DIR and json=true. `--cfg job` lists all keys with their values."
EXPERIMENT_KEYS = (
    "It also takes the keys that define an experiment: experiment, variant, seed, source, rules, scale, eval, edition."
)
# Each spares a command some work and changes no result. The user's own values go first.
QUICK_START = {
    # Otherwise importing numpy leaves a thread spinning on each core, waiting for work that does not come.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Otherwise pydantic reads the entry points of every installed package.
    "PYDANTIC_DISABLE_PLUGINS": "__all__",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    named_command = next((COMMANDS[word] for word in argv if word in COMMANDS), None)
    arguments = _parser(named_command).parse_intermixed_args(argv)
    # Imports and the stage graph make many objects that all live on. A short command never looks for garbage, and a
    # long one soon moves on to the older generations.
    gc.set_threshold(500_000, 1, 5)
    # Python would search them all for garbage several times as it ends.
    atexit.register(gc.freeze)
    try:
        if arguments.cfg:
            _show_config(arguments)
        elif arguments.resolve:
            raise UserError("--resolve goes with --cfg.")
        else:
            return _execute(arguments)
    except (UserError, StageFailed) as error:
        print(describe(error), file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as interruption:
        print("Interrupted. Finished work is stored: run the command again to go on.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    return 0


def _parser(command: Command | None) -> argparse.ArgumentParser:
    """All commands are parsed alike. Only the help differs."""
    summaries = "\n".join(f"  {name:12}{listed.summary}" for name, listed in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage=f"{PROGRAM} {command.name if command else 'COMMAND'} [KEY=VALUE ...] [options]",
        description=_help(command)
        if command
        else f"Pretraining-data ablations: crawl in, verdict out.\n\ncommands:\n{summaries}",
        epilog=f"example:\n  {PROGRAM} {command.example}" if command else EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over each of KEY=a,b,c")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with your own experiment/, variant/, ...")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration and exit")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument("--version", action="version", version=version(PROGRAM))
    return parser


def _help(command: Command) -> str:
    lines = [f"{command.summary[0].upper()}{command.summary[1:]}.", ""]
    if command.keys:
        lines += ["its keys:", *(f"  {key.name:24}{key.help}" for key in command.keys), ""]
    if command.reads_experiment:
        lines.append(EXPERIMENT_KEYS)
    return "\n".join([*lines, SHARED_KEYS])


def _show_config(arguments: argparse.Namespace) -> None:
    from fineweb_ablate.commands.keys import command_keys
    from fineweb_ablate.config.compose import show_config
    from fineweb_ablate.store.command_line import CommandLine

    overrides = COMMANDS[arguments.command].as_overrides(arguments.overrides)
    line = CommandLine(overrides, arguments.config_dir, arguments.multirun)
    show_config(line, command_keys(), arguments.cfg, arguments.resolve)


def _execute(arguments: argparse.Namespace) -> int:
    objects: list[dict[str, Any]] = []
    failures: list[bool] = []
    with environment_restored({**QUICK_START, **os.environ}), _stdout_reserved() as stdout:

        def show(config: "Config", outcome: "Outcome") -> None:
            from fineweb_ablate.report import terminal

            terminal.show(outcome.display, outcome.notes, sys.stderr if config.json else stdout)
            failures.append(outcome.has_failed)
            if config.json:
                objects.append(outcome.json)

        api.execute(
            arguments.command,
            arguments.overrides,
            config_dir=arguments.config_dir,
            multirun=arguments.multirun,
            receive=show,
        )
        if objects:
            print(json.dumps(_one_object(objects, arguments.multirun), allow_nan=False), file=stdout)
    return 1 if any(failures) else 0


def _one_object(objects: list[dict[str, Any]], is_sweep: bool) -> dict[str, Any]:
    """A sweep lists its experiments under `jobs`. A single experiment's keys are at the top, swept or not."""
    if len(objects) > 1:
        return {"jobs": objects}
    return objects[0] | {"jobs": objects} if is_sweep else objects[0]


@contextmanager
def _stdout_reserved() -> Iterator[TextIO]:
    """Standard output, for the caller alone. What libraries and plug-ins print goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as stdout:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield stdout
        finally:
            os.dup2(stdout.fileno(), 1)
