"""Times `inspect` on a million documents, beside the `data` command that stores their signals.

python perf/inspect_speed.py FILE.jsonl.gz [DOCUMENTS]
"""

import argparse
import gzip
import json
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from measure import ABLATE, measure

FILES = 20
CHARACTERS = 120
DOMAINS = 50_000


def write_crawl(text: str, documents: int, folder: Path) -> None:
    """Each document is a random piece of the text."""
    random = Random(0)
    for file in range(FILES):
        rows = []
        for _ in range(documents // FILES):
            start = random.randrange(len(text))
            rows.append(
                {"url": f"https://s{start % DOMAINS}.example/{start}", "text": text[start : start + CHARACTERS]}
            )
        (folder / f"{file}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="gzipped JSON Lines, whose texts are cut into the documents")
    parser.add_argument("documents", type=int, nargs="?", default=10**6)
    arguments = parser.parse_args()
    with gzip.open(arguments.file) as lines:
        text = "\n".join(json.loads(line)["text"] for line in lines)
    with TemporaryDirectory() as folder:
        write_crawl(text, arguments.documents, Path(folder))
        first_line = Path(folder, "0.jsonl").read_text().partition("\n")[0]
        url = json.loads(first_line)["url"]
        settings = ["variant=heuristics", "source=jsonl", f"source.path={folder}/*.jsonl", f"workdir={folder}/work"]
        for command in ("data", "inspect", "inspect", "inspect rules.short_lines.max=0.5", f"inspect document={url}"):
            cost = measure([ABLATE, *command.split(), *settings])
            print(f"{command}: {cost.wall_seconds:.1f} s, {cost.largest_process_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
