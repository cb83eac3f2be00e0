"""Time and memory of the whole recipe on a folder of WARC files, and on ten copies of it."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import ABLATE, measure

pages = Path(sys.argv[1]).absolute()
print("| Documents in | CPU s | Wall s | Largest process, MB |\n" + "|---" * 4 + "|")
for copies in (1, 10):
    with TemporaryDirectory() as name:
        (crawl := Path(name) / "crawl").mkdir()
        # Each copy is another snapshot, so the store shares nothing. The global scope still compares them all.
        for copy in range(copies):
            (crawl / f"CC-MAIN-2020-{copy + 10}").symlink_to(pages)
        recipe = ["variant=fineweb", "rules.minhash.scope=global", "scale=paper", "executor.workers=2"]
        cost = measure([ABLATE, "data", *recipe, "source=warc", f"source.path={crawl}", f"workdir={name}", "json=true"])
        documents = json.loads(cost.output)["variants"]["fineweb"]["documents_in"]
        print(f"| {documents} | {cost.cpu_seconds:.0f} | {cost.wall_seconds:.0f} | {cost.largest_process_mb:.0f} |")
