"""Time and memory of the whole recipe on a folder of WARC files, and on ten copies of it.

python perf/data_scaling.py PAGES
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import ABLATE, Cost, measure

RECIPE = ["variant=fineweb", "rules.minhash.scope=global", "scale=paper", "executor.workers=2"]


def build(pages: Path, copies: int) -> Cost:
    with TemporaryDirectory() as workdir:
        crawl = Path(workdir) / "crawl"
        # Each copy is another snapshot, so the store shares nothing. The global scope still compares them all.
        for copy in range(copies):
            # Links would not do, since a file is read once however many lead to it.
            shutil.copytree(pages, crawl / f"CC-MAIN-2020-{copy + 10}")
        source = ["source=warc", f"source.path={crawl}"]
        return measure([ABLATE, "data", *RECIPE, *source, f"workdir={workdir}", "json=true"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="a folder of WARC files")
    pages = parser.parse_args().pages
    print("| Documents in | CPU s | Wall s | Largest process, MB |\n|---|---|---|---|")
    for copies in (1, 10):
        cost = build(pages, copies)
        documents = json.loads(cost.output)["variants"]["fineweb"]["documents_in"]
        print(f"| {documents} | {cost.cpu_seconds:.0f} | {cost.wall_seconds:.0f} | {cost.largest_process_mb:.0f} |")


if __name__ == "__main__":
    main()
