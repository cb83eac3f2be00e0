"""The order of the work for another trainer's checkpoints. Whatever can fail cheaply comes before the scoring:

list and hash them -> describe their models -> check that those are alike -> items -> scores
"""

from fineweb_ablate.results.checkpoint_catalog import conditions_of_checkpoints
from fineweb_ablate.results.comparable import check_checkpoints_comparable
from fineweb_ablate.results.token_costs import token_costs
from fineweb_ablate.store.reader import Store
from fineweb_ablate.workflow.order import Workflow


def score_checkpoints(workflow: Workflow, to_judge: bool) -> None:
    """Score all that `checkpoints=` names. If they are `to_judge`, first refuse what their verdicts would."""
    graph = workflow.graph
    outside, settings, store = graph.outside, graph.config.experiment, Store(graph.store)
    workflow.ensure(dict.fromkeys(outside.facts.values()))
    if to_judge:
        check_checkpoints_comparable(conditions_of_checkpoints(outside, store), settings.allow_differences)
    workflow.load_items()
    catalog = workflow.save_catalog()
    if to_judge:
        token_costs(catalog.references, catalog, store, settings.max_tokens_removed, judged=catalog.variants)
    items = graph.item_entries
    evals = [task for run in outside.runs for tasks in outside.evals(run, items).values() for task in tasks]
    workflow.compute(evals)
