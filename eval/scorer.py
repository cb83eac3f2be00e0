"""An lm-eval model that computes a question once for all its answers, and logits only where they are scored."""

import logging
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import torch
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM

from eval import EvalError
from eval.causal_model import is_encoder_decoder, load_language_model
from eval.prefix_tree import Request, Tree, pack
from eval.text_encoder import TextEncoder

# These take any attention mask and positions, and their logits are the output layer's alone.
ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "mistral", "olmo", "olmo2", "qwen2", "qwen3")
# Logits are computed for this many positions at a time, which bounds their memory.
LOGIT_ROWS = 512

# An answer's log-probability, and whether each of its tokens was the model's likeliest.
Score = tuple[float, bool]


class Window(NamedTuple):
    """An answer that fits the model's context, or such a part of a longer one. HFLM takes it as a request."""

    texts: tuple[str, str] | None
    context: list[int]
    answer: list[int]


@register_model("shared-prefix")
class SharedPrefixLM(HFLM):
    """lm-eval's HFLM, made faster for `ARCHITECTURES` by prefix trees. Other models go through HFLM's code.

    For every model, `TextEncoder` decides which special tokens a text gets.
    """

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        # HFLM's cache scores the wrong position where one question is another plus the start of an answer.
        super().__init__(*arguments, **{"logits_cache": False, **settings})
        vocab_size = len(self.model.get_input_embeddings().weight)
        encoder = TextEncoder(self.tokenizer, vocab_size, add_start_tokens=self.add_bos_token is not False)
        self.start_tokens = encoder.start_tokens
        # A question comes up again with each of its answers.
        self.tok_encode = lru_cache(4)(encoder.encode)

    @property
    def empty_context(self) -> list[int]:
        """What a text's first token is predicted from."""
        if self.start_tokens:
            return self.start_tokens
        if self.prefix_token_id is None:
            raise EvalError("The model's tokenizer has no bos_token or eos_token to predict a first token from.")
        return [self.prefix_token_id]

    @property
    def shares_prefixes(self) -> bool:
        """Whether this model gives the same scores on a prefix tree as on separate sequences."""
        config = self.model.config
        return (
            config.model_type in ARCHITECTURES
            and not getattr(config, "sliding_window", None)
            and config._attn_implementation == "sdpa"
            and not (self.peft or self.delta)
        )

    def loglikelihood(self, requests: Any, disable_tqdm: bool = True) -> list[Score]:
        return self._loglikelihood_tokens([(request.args, *self._encode_pair(*request.args)) for request in requests])

    def loglikelihood_rolling(self, requests: Any, disable_tqdm: bool = True) -> Any:
        return super().loglikelihood_rolling(requests, disable_tqdm)

    def tok_batch_encode(
        self, strings: list[str], padding_side: str = "left", left_truncate_len: int | None = None, **_: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The padded tokens and the attention mask of prompts that the model is to continue."""
        prompts = [self._encode_context(string) for string in strings]
        if left_truncate_len:
            prompts = [prompt[-left_truncate_len:] for prompt in prompts]
        batch = self.tokenizer.pad(
            {"input_ids": prompts}, padding_side=padding_side, return_attention_mask=True, return_tensors="pt"
        )
        return batch["input_ids"], batch["attention_mask"]

    def _encode_context(self, context: str) -> list[int]:
        return (self.start_tokens + self.tok_encode(context)) or self.empty_context

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        """Encode the two as one text, and split it as lm-eval does: white space at the border goes to the answer."""
        question = context.rstrip()
        answer_tokens = self.tok_encode(context + continuation)[len(self.tok_encode(question)) :]
        return self._encode_context(question), answer_tokens

    def _loglikelihood_tokens(self, requests: Any, *_: Any, **__: Any) -> list[Score]:
        """Score tokenised requests. HFLM calls this for answers and for whole passages."""
        windows_by_request = [self._split_into_windows(*request) for request in requests]
        all_windows = [window for windows in windows_by_request for window in windows]
        if self.shares_prefixes:
            window_scores = iter(self._score_packed(all_windows))
        else:
            window_scores = iter(super()._loglikelihood_tokens(all_windows, disable_tqdm=True))

        scores = []
        for windows in windows_by_request:
            log_probabilities, are_greedy = zip(*islice(window_scores, len(windows)), strict=True)
            scores.append((sum(log_probabilities), all(are_greedy)))
        return scores

    def _split_into_windows(self, texts: tuple[str, str] | None, context: list[int], answer: list[int]) -> list[Window]:
        """Cut up an answer that is longer than the model's context, which HFLM would refuse."""
        if not answer:
            raise EvalError(f"An answer has no token of its own: {texts!r:.200}")
        if context == [self.prefix_token_id]:
            # HFLM starts each passage with this token, which need not be how the tokenizer starts a sequence.
            context = self.empty_context
        if len(answer) <= self.max_length:
            return [Window(texts, context, answer)]
        # The other half of the model's context is left for what comes before the window.
        size = max(1, self.max_length // 2)
        return [
            Window(texts, context=context + answer[:start], answer=answer[start : start + size])
            for start in range(0, len(answer), size)
        ]

    def _score_packed(self, windows: list[Window]) -> list[Score]:
        max_length = self.max_length
        requests = []
        for window in windows:
            # The last token predicts nothing, and a context that is too long loses its start.
            inputs = (window.context + window.answer)[:-1]
            requests.append(Request(inputs=inputs[-max_length:], targets=window.answer))
        trees = pack(requests)
        batch_size = 1 if self.batch_size == "auto" else self.batch_size
        scores: dict[int, Score] = {}
        for start in range(0, len(trees), batch_size):
            scores |= self._score_batch(trees[start : start + batch_size], requests)
        return [scores[number] for number in range(len(requests))]

    @torch.inference_mode()
    def _score_batch(self, trees: list[Tree], requests: list[Request]) -> dict[int, Score]:
        """The scores of the requests that these trees hold, by their numbers."""
        hidden = self._hidden_states(trees)
        row_length = hidden.shape[1]
        # Every target in the batch, and the position of the node that predicts it when the rows are laid end to end.
        targets: list[int] = []
        positions: list[int] = []
        target_counts = {}
        for row, tree in enumerate(trees):
            for number, nodes in tree.predictors.items():
                targets += requests[number].targets
                positions += [row * row_length + node for node in nodes]
                target_counts[number] = len(nodes)

        outcomes = self._score_targets(
            hidden.flatten(0, 1),
            positions=torch.tensor(positions, device=self.device),
            targets=torch.tensor(targets, device=self.device),
        )
        outcomes_by_request = outcomes.cpu().split(list(target_counts.values()))
        scores = {}
        for number, request_outcomes in zip(target_counts, outcomes_by_request, strict=True):
            log_probability, misses = request_outcomes.sum(0).tolist()
            scores[number] = (log_probability, misses == 0)
        return scores

    def _score_targets(self, hidden: torch.Tensor, positions: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """A row for each target: its log-probability at its position, and 1 if another token is likelier there."""
        # The first tokens of a question's answers are all predicted at one position, whose logits are computed once.
        distinct_positions, index_in_distinct = positions.unique(return_inverse=True)
        outcomes = torch.empty(len(targets), 2, dtype=torch.float32, device=self.device)
        for chunk_number, chunk in enumerate(distinct_positions.split(LOGIT_ROWS)):
            logits = self.model.get_output_embeddings()(hidden[chunk]).float()
            in_chunk = index_in_distinct // LOGIT_ROWS == chunk_number
            logit_rows = index_in_distinct[in_chunk] % LOGIT_ROWS
            outcomes[in_chunk, 0] = logits.log_softmax(-1)[logit_rows, targets[in_chunk]]
            outcomes[in_chunk, 1] = (logits.argmax(-1)[logit_rows] != targets[in_chunk]).float()
        return outcomes

    def _hidden_states(self, trees: list[Tree]) -> torch.Tensor:
        """The last layer's output, shaped (tree, node, width). The first tree must be the longest."""
        row_length = len(trees[0].tokens)

        def padded(rows: list[list[int]]) -> torch.Tensor:
            return torch.tensor([row + [0] * (row_length - len(row)) for row in rows], device=self.device)

        tokens = padded([tree.tokens for tree in trees])
        depths = padded([tree.depths for tree in trees])
        ends = padded([tree.ends for tree in trees])

        # The mask is shaped (tree, 1, query, key).
        key = torch.arange(row_length, device=self.device)
        query = key[:, None]
        is_on_path = (key <= query) & (query < ends[:, None, None, :])
        # Padding sees itself, since a softmax over nothing is not a number.
        visible = is_on_path | (key == query)
        decoder = self.model.base_model
        return decoder(input_ids=tokens, position_ids=depths, attention_mask=visible, use_cache=False).last_hidden_state


def load_model(checkpoint: str, revision: str, device: str, batch_size: int) -> HFLM:
    """The scorer for a checkpoint, which is a folder or a name on the hub."""
    # lm-eval warns for every prompt that is cut to the model's context, which small models see by the hundred.
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        model = load_language_model(checkpoint, revision, device)
        if is_encoder_decoder(model.config):
            # Its encoder reads the question with the tokenizer's own ending, and its decoder predicts the answer.
            return HFLM(model, backend="seq2seq", revision=revision, batch_size=batch_size, logits_cache=False)
        return SharedPrefixLM(model, backend="causal", revision=revision, batch_size=batch_size)
    except Exception as error:  # Our checks give a cause, and each file format has its own error types.
        raise EvalError(f"Cannot load the model {checkpoint}: {error}") from error
