"""Keeps text that spells a control token, such as "</s>", from being read as that token."""

import re

from tokenizers import Regex, Tokenizer, models, pre_tokenizers


def read_control_tokens_as_text(tokenizer: Tokenizer) -> None:
    """Change a tokenizer so that no text gives one of its special tokens. All other text keeps its tokens."""
    tokenizer.encode_special_tokens = True
    # That is not enough where they are also in the model's own vocabulary, as in T5 and XLM-R.
    still_read = [
        token.content
        for id_, token in sorted(tokenizer.get_added_tokens_decoder().items())
        if token.special and id_ in tokenizer.encode(f"{token.content} {token.content}", add_special_tokens=False).ids
    ]
    if not still_read:
        return
    # No token spans a split, so each spelling is split after its first character.
    patterns = [f"{re.escape(spelling[0])}(?={re.escape(spelling[1:])})" for spelling in still_read]
    if isinstance(tokenizer.model, models.WordLevel):
        # This model looks up whole words, and a longer word that holds a spelling must stay whole.
        patterns = [rf"\A(?={re.escape(spelling)}\z)." for spelling in still_read]
    split = pre_tokenizers.Split(Regex("|".join(patterns)), behavior="merged_with_previous")
    steps = [tokenizer.pre_tokenizer, split] if tokenizer.pre_tokenizer else [split]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
