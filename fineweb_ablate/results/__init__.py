"""Reading an experiment from the store alone.

While a command works, it writes down which entries make up its experiment: a `catalog`. All that reads results starts
from that, and never from the configuration, the input files or the graph, which may have changed or gone since.

    recall      finds the catalog that a command line means, and `changes` says what has changed since
    stored      turns it into `findings`: scores, funnels and verdicts, for the report and for `frames`
    progress    turns it into what is done and what is left, for `status` and `plan`

Catalogs are made by `cataloguing`, from the graph, or by `migration`, from a store that has none.
"""
