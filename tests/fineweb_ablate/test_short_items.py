import json

from support import RUN, ablate_json, jsonl, write_files

SHORT_ITEM = {"goal": "Chill warm lemonade quickly", "sol1": "add ice cubes", "sol2": "boil it", "label": 0}
TINY_ITEM = {"goal": "Ice", "sol1": "is cold", "sol2": "is hot", "label": 0}


def test_a_short_item_is_found_and_the_share_that_cannot_be_is_given(copy):
    rows = "".join(f"{json.dumps(row)}\n" for row in (SHORT_ITEM, TINY_ITEM))
    leak = jsonl(["A tip from the forum. Chill warm lemonade quickly: add ice cubes! Ice is cold."], "leak")
    write_files(copy, {"items/piqa.validation.jsonl": rows, "crawl/leak.jsonl": leak})
    output = ablate_json("run", *RUN, "eval.data=items", "eval.tasks=[piqa]", "variant=raw", "seed=1", cwd=copy)
    assert (output["overlap"]["raw"]["documents"], output["overlap"]["raw"]["items_found"]) == (1, {"piqa": 0.5})
    assert any(note.endswith("too short: 50.0% of piqa.") for note in output["notes"])
