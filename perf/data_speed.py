"""CPU time of the data pipeline beside datatrove's, on a folder of WARC files. Both start from empty folders.

python perf/data_speed.py PAGES [--only WORK ...] [--workers N]
"""

import argparse
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from measure import ABLATE, Cost, measure

from fineweb_ablate.inputs.assets import fetch

WORKS = ["rules", "minhash", "recipe", "sweep"]
# These start from extracted text, and the others from the pages.
WORKS_ON_TEXT = ("rules", "minhash")
# Of short_lines, in the sweep.
THRESHOLDS = [round(0.05 * step, 2) for step in range(2, 14)]
# Settings that trade some of FineWeb's output for speed, each timed against the same run of datatrove.
SCREEN = "source.screen_language=en"
RESILIPARSE = "experiment.variants.fineweb.extractor=resiliparse"
SHORTCUTS = {"recipe": [SCREEN, RESILIPARSE], "sweep": [SCREEN]}


def ours(work: str, source: Path, out: Path, workers: int, *settings: str) -> Cost:
    common = [*settings, f"source.path={source}", f"workdir={out}", f"executor.workers={workers}", "json=true"]
    if work in WORKS_ON_TEXT:
        variant = "heuristics" if work == "rules" else "minhash"
        return measure(
            [ABLATE, "export", f"variant={variant}", "count_tokens=false", "source=jsonl", f"out={out}/export", *common]
        )
    sweep = ["-m", f"rules.short_lines.max={','.join(map(str, THRESHOLDS))}"] if work == "sweep" else []
    return measure([ABLATE, "data", "variant=fineweb", "source=warc", "scale=paper", *common, *sweep])


def datatrove(work: str, source: Path, out: Path, workers: int) -> Cost:
    request = {
        "work": work,
        "input": str(source),
        "out": str(out),
        "workers": workers,
        "thresholds": THRESHOLDS,
        "language_model": str(fetch("lid.176.ftz")),
        "tokenizer": str(fetch("gpt2-tokenizer.json")),
    }
    return measure([sys.executable, Path(__file__).with_name("datatrove_side.py"), json.dumps(request)])


def documents_kept(cost: Cost) -> int:
    output = json.loads(cost.output)
    if "documents" in output:
        return output["documents"]
    return sum(funnel["documents_kept"] for funnel in output["variants"].values())


def extract_to_jsonl(pages: Path, folder: Path) -> Path:
    crawl = ["source=warc", f"source.path={pages}"]
    measure([ABLATE, "export", "variant=raw", *crawl, f"workdir={folder}", f"out={folder}/raw"])
    texts = folder / "texts"
    texts.mkdir()
    for part in (folder / "raw").glob("*.parquet"):
        rows = pq.read_table(part, columns=["id", "url", "text"]).to_pylist()
        (texts / f"{part.stem}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return texts


def row(title: str, peer: Cost, our_cost: Cost) -> str:
    cells = [
        title,
        f"{peer.cpu_seconds:.1f}, {our_cost.cpu_seconds:.1f}",
        f"{peer.cpu_seconds / our_cost.cpu_seconds:.1f}x",
        f"{peer.largest_process_mb:.0f}, {our_cost.largest_process_mb:.0f}",
        f"{documents_kept(peer)}, {documents_kept(our_cost)}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=lambda path: Path(path).absolute())
    parser.add_argument("--only", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        # Unpacking the blocklist is a part of installing, and is timed for neither.
        os.environ["HF_ASSETS_CACHE"] = str(folder / "assets")
        datatrove("prepare", arguments.pages, folder, 1)
        fetch("url-blocklist")
        sources = dict.fromkeys(WORKS, arguments.pages)
        if any(work in WORKS_ON_TEXT for work in arguments.only):
            sources |= dict.fromkeys(WORKS_ON_TEXT, extract_to_jsonl(arguments.pages, folder))

        print("| Work | CPU s: datatrove, ours | Ratio | Largest process, MB | Documents kept |\n" + "|---" * 5 + "|")
        for work in arguments.only:
            peer = datatrove(work, sources[work], folder / work, arguments.workers)
            setups = [[], *([shortcut] for shortcut in SHORTCUTS.get(work, []))]
            for number, settings in enumerate(setups):
                our_cost = ours(work, sources[work], folder / f"{work}-{number}", arguments.workers, *settings)
                print(row(" ".join([work, *settings]), peer, our_cost), flush=True)


if __name__ == "__main__":
    main()
