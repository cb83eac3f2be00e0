"""CPU time of the data pipeline beside datatrove's, on a folder of WARC files. Both start from empty folders."""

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
THRESHOLDS = [round(0.05 * step, 2) for step in range(2, 14)]
# Settings that trade some of FineWeb's output for speed, each timed against the same run of datatrove.
SCREEN, RESILIPARSE = "source.screen_language=en", "experiment.variants.fineweb.extractor=resiliparse"
SHORTCUTS = {"recipe": [SCREEN, RESILIPARSE], "sweep": [SCREEN]}


def ours(work: str, source: Path, out: Path, workers: int, *settings: str) -> Cost:
    common = [*settings, f"source.path={source}", f"workdir={out}", f"executor.workers={workers}", "json=true"]
    if work in ("rules", "minhash"):
        variant = "heuristics" if work == "rules" else "minhash"
        return measure(
            [ABLATE, "export", f"variant={variant}", "count_tokens=false", "source=jsonl", f"out={out}/export", *common]
        )
    sweep = ["-m", f"rules.short_lines.max={','.join(map(str, THRESHOLDS))}"] if work == "sweep" else []
    return measure([ABLATE, "data", "variant=fineweb", "source=warc", "scale=paper", *common, *sweep])


def datatrove(work: str, source: Path, out: Path, workers: int) -> Cost:
    job = {"work": work, "input": str(source), "out": str(out), "workers": workers, "thresholds": THRESHOLDS}
    job |= {"language_model": str(fetch("lid.176.ftz")), "tokenizer": str(fetch("gpt2-tokenizer.json"))}
    return measure([sys.executable, Path(__file__).with_name("datatrove_side.py"), json.dumps(job)])


def documents_kept(cost: Cost) -> int:
    output = json.loads(cost.output)
    if "documents" in output:
        return output["documents"]
    return sum(funnel["documents_kept"] for funnel in output["variants"].values())


def extract_to_jsonl(pages: Path, folder: Path) -> Path:
    measure(
        [
            ABLATE,
            "export",
            "variant=raw",
            "source=warc",
            f"source.path={pages}",
            f"workdir={folder}",
            f"out={folder}/raw",
        ]
    )
    (texts := folder / "texts").mkdir()
    for part in (folder / "raw").glob("*.parquet"):
        rows = pq.read_table(part, columns=["id", "url", "text"]).to_pylist()
        (texts / f"{part.stem}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return texts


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
        texts = extract_to_jsonl(arguments.pages, folder) if {"rules", "minhash"} & set(arguments.only) else folder

        print("| Work | CPU s: datatrove, ours | Ratio | Largest process, MB | Documents kept |\n" + "|---" * 5 + "|")
        for work in arguments.only:
            source = texts if work in ("rules", "minhash") else arguments.pages
            peer = datatrove(work, source, folder / work, arguments.workers)
            for number, settings in enumerate([[], *([setting] for setting in SHORTCUTS.get(work, []))]):
                own = ours(work, source, folder / f"{work}-{number}", arguments.workers, *settings)
                cells = [
                    " ".join([work, *settings]),
                    f"{peer.cpu_seconds:.1f}, {own.cpu_seconds:.1f}",
                    f"{peer.cpu_seconds / own.cpu_seconds:.1f}x",
                    f"{peer.largest_process_mb:.0f}, {own.largest_process_mb:.0f}",
                    f"{documents_kept(peer)}, {documents_kept(own)}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
