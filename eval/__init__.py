"""The paper's eight benchmarks, scored with lm-eval."""


class EvalError(Exception):
    """A benchmark or a model cannot be used. The message names the cause."""
