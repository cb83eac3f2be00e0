"""What the stage graph itself costs: `plan` for the paper's custom_filters, on a made-up list of crawl files.

python perf/graph_size.py FILES [FILES ...]
"""

import argparse
import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import ABLATE, measure

FILES_IN_A_SNAPSHOT = 64_000


def write_listing(mirror: Path) -> None:
    listing = mirror / "crawl-data/CC-MAIN-2019-18/warc.paths.gz"
    listing.parent.mkdir(parents=True)
    paths = "\n".join(f"segments/warc/{number}.warc.gz" for number in range(FILES_IN_A_SNAPSHOT))
    listing.write_bytes(gzip.compress(paths.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="+", help="how many input files to plan for")
    sizes = parser.parse_args().files
    with TemporaryDirectory() as folder:
        write_listing(Path(folder))
        settings = [
            "experiment=custom_filters",
            "scale=paper",
            f"source.path={folder}",
            f"workdir={folder}",
            "json=true",
        ]
        measure([ABLATE, "fetch", *settings, "source.files=1", "inputs=false", "eval=quick"])
        print("| Input files | Tasks | Seconds | MB | Planned CPU-hours | Planned disk, TB |\n" + "|--:" * 6 + "|")
        for files in sizes:
            cost = measure([ABLATE, "plan", *settings, f"source.files={files}"])
            plan = json.loads(cost.output)
            tasks = sum(stage["left"] for stage in plan["stages"].values())
            print(
                f"| {files:,} | {tasks:,} | {cost.wall_seconds:,.0f} | {cost.largest_process_mb:,.0f} "
                f"| {plan['cpu_hours']:,.0f} | {plan['disk_gb'] / 1e3:.1f} |"
            )


if __name__ == "__main__":
    main()
