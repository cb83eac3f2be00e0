"""CPU time of the data pipeline beside its peer's. Both start from empty folders, and their outputs are compared.

python perf/data_speed.py PAGES                               all six works, three times each
python perf/data_speed.py ROWS.jsonl.gz ... --only tokens     a work that starts from rows of text

An input is a WARC file, a JSON Lines file, or a folder of them. The works that start from rows take all inputs, and
get the pages' text from an extraction that is not timed. The other two take the WARC files.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import kept_documents
import pyarrow.parquet as pq
from kept_documents import Kept
from measure import ABLATE, Cost, measure

from data_pipeline.english_rules import load_rules
from data_pipeline.sources.jsonl import read_jsonl
from data_pipeline.sources.records import Record
from fineweb_ablate.inputs.assets import fetch

# Of short_lines, in the sweep.
THRESHOLDS = [round(0.05 * step, 2) for step in range(2, 14)]
SWEEP = ["-m", f"rules.short_lines.max={','.join(map(str, THRESHOLDS))}"]


class Work(NamedTuple):
    title: str
    source: str
    variant: str
    # Otherwise it ends with files of text.
    gives_tokens: bool
    # The share of the documents that may differ. The two MinHashes have other hash functions, the patterns for e-mail
    # and IP addresses are not the same, and datatrove skips a page whose charset it guesses wrong.
    tolerance: float


WORKS = {
    "tokens": Work("Rows of text to stored tokens", "jsonl", "raw", gives_tokens=True, tolerance=0),
    "rules": Work("The four rule sets", "jsonl", "heuristics", gives_tokens=False, tolerance=0),
    "minhash": Work("MinHash, all stages", "jsonl", "minhash", gives_tokens=False, tolerance=0.01),
    "rows": Work("Rows of text to tokens, by the whole recipe", "jsonl", "fineweb", gives_tokens=True, tolerance=0.02),
    "warc": Work("WARC to tokens", "warc", "fineweb", gives_tokens=True, tolerance=0.05),
    "sweep": Work("A sweep of 12 thresholds", "warc", "fineweb", gives_tokens=True, tolerance=0.05),
}


class Side(NamedTuple):
    cost: Cost
    kept: Kept


def run_ours(name: str, source: Path, out: Path, workers: int, settings: Sequence[str]) -> Side:
    work = WORKS[name]
    common = [f"variant={work.variant}", f"source={work.source}", f"source.path={source}", *settings]
    common += [f"workdir={out}", f"executor.workers={workers}"]
    if not work.gives_tokens:
        cost = measure([ABLATE, "export", "count_tokens=false", f"out={out}/export", *common])
        return Side(cost, kept_documents.our_texts(out / "export"))
    cost = measure([ABLATE, "data", "scale=paper", *common, *(SWEEP if name == "sweep" else [])])
    return Side(cost, kept_documents.our_tokens(out / "store"))


def run_peer(name: str, source: Path, out: Path, workers: int) -> Side:
    if name == "tokens":
        program = Path(__file__).with_name("tokenizers_side.py")
        cost = measure([sys.executable, program, source, out, fetch("gpt2-tokenizer.json")])
    else:
        cost = run_datatrove(name, source, out, workers)
    read = kept_documents.peers_tokens if WORKS[name].gives_tokens else kept_documents.peers_texts
    return Side(cost, read(out))


def run_datatrove(name: str, source: Path, out: Path, workers: int) -> Cost:
    request = {
        "work": name,
        "input": str(source),
        "out": str(out),
        "workers": workers,
        "thresholds": THRESHOLDS,
        "language_model": str(fetch("lid.176.ftz")),
        "tokenizer": str(fetch("gpt2-tokenizer.json")),
    }
    return measure([sys.executable, Path(__file__).with_name("datatrove_side.py"), json.dumps(request)])


def install_assets(names: Sequence[str], folder: Path) -> None:
    """What each side does once for a user is a part of installing, and is timed for neither."""
    load_rules()
    if any(WORKS[name].variant == "fineweb" for name in names):
        os.environ.setdefault("HF_ASSETS_CACHE", str(folder / "assets"))
        run_datatrove("prepare", folder, folder, workers=1)
        fetch("url-blocklist")


def gather_pages(files: Sequence[Path], pages: Path) -> None:
    pages.mkdir()
    for number, file in enumerate(files):
        shutil.copyfile(file, pages / f"{number}-{file.name}")


def extracted_rows(pages: Path, workdir: Path) -> Iterator[tuple[str | None, str]]:
    if any(pages.iterdir()):
        crawl = ["source=warc", f"source.path={pages}", f"workdir={workdir}"]
        measure([ABLATE, "export", "variant=raw", "count_tokens=false", *crawl, f"out={workdir}/raw"])
        for part in sorted((workdir / "raw").glob("*.parquet")):
            yield from ((row["url"], row["text"]) for row in pq.read_table(part, columns=["url", "text"]).to_pylist())


def given_rows(files: Sequence[Path]) -> Iterator[tuple[str | None, str]]:
    records = (record for file in files for record in read_jsonl(file, "text"))
    return ((record.url, record.content) for record in records if isinstance(record, Record) and record.content.strip())


def write_rows(rows: Sequence[tuple[str | None, str]], folder: Path, files: int) -> None:
    """Plain JSON Lines with the same columns in each row, and a file for each worker."""
    folder.mkdir()
    lines = [
        json.dumps({"id": f"{number:08}", "url": url or "https://example.com/", "text": text}) + "\n"
        for number, (url, text) in enumerate(rows)
    ]
    for part in range(files):
        start, stop = (len(lines) * edge // files for edge in (part, part + 1))
        (folder / f"{part:03}.jsonl").write_text("".join(lines[start:stop]))


def is_within_tolerance(work: Work, peer: Kept, ours: Kept) -> bool:
    """Whether enough of the documents were kept by both, with the same text or tokens."""
    equal = (peer & ours).total()
    return equal > 0 and equal >= (1 - work.tolerance) * max(peer.total(), ours.total())


def compare(name: str, source: Path, arguments: argparse.Namespace) -> bool:
    """Print the work's row of the table, and return whether the outputs agreed in every run.

    The two sides take turns, so that both meet the machine in the same state.
    """
    work = WORKS[name]
    costs = []
    agrees = True
    for _ in range(arguments.runs):
        with TemporaryDirectory() as folder:
            peer = run_peer(name, source, Path(folder, "peer"), arguments.workers)
            ours = run_ours(name, source, Path(folder, "ours"), arguments.workers, arguments.set)
        print(f"{name}: {peer.cost.cpu_seconds:.2f} and {ours.cost.cpu_seconds:.2f} CPU s", file=sys.stderr)
        agrees &= is_within_tolerance(work, peer.kept, ours.kept)
        costs.append((peer.cost, ours.cost))

    ratios = [peers.cpu_seconds / our.cpu_seconds for peers, our in costs]
    sides = list(zip(*costs, strict=True))
    cells = [
        " ".join([work.title, *arguments.set]),
        f"{sum(file.stat().st_size for file in source.iterdir()) / 1e6:.0f}",
        ", ".join(f"{median(cost.cpu_seconds for cost in side):.1f}" for side in sides),
        f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})",
        f"{peer.kept.total()}, {ours.kept.total()}, {(peer.kept & ours.kept).total()}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for our side")
    arguments = parser.parse_args()
    files = [file for path in arguments.inputs for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    crawl_files = [file for file in files if ".warc" in file.suffixes]
    wanted = {WORKS[name].source for name in arguments.only}
    if "warc" in wanted and not crawl_files:
        parser.error("the works warc and sweep need a WARC file")

    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        install_assets(arguments.only, folder)
        gather_pages(crawl_files, folder / "warc")
        if "jsonl" in wanted:
            rows = list(extracted_rows(folder / "warc", folder / "extraction"))
            rows += given_rows([file for file in files if file not in crawl_files])
            write_rows(rows, folder / "jsonl", files=arguments.workers)
        print("| Work | Input, MB | CPU s: peer, ours | Ratio: median (range) | Documents kept: peer, ours, equal |")
        print("|---|--:|---|---|---|")
        unequal = [name for name in arguments.only if not compare(name, folder / WORKS[name].source, arguments)]
    # A setting such as another extractor is meant to change the output.
    if unequal and not arguments.set:
        sys.exit(f"The outputs differ by more than is allowed: {', '.join(unequal)}.")


if __name__ == "__main__":
    main()
