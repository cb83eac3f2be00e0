"""Scores against a plain forward pass, for tokenizers that put special tokens at either end of a text."""

import json
import math
import string

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.api.instance import Instance
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from eval import EvalError
from eval.items import Item
from eval.score import score_items, score_passages
from eval.scorer import SharedPrefixLM, load_model
from eval.stock import StockTask
from eval.text_encoder import TextEncoder

CONTROL = ["<unk>", "<s>", "</s>", "<|sep|>"]
VOCABULARY = {token: token_id for token_id, token in enumerate([*CONTROL, *string.printable])}
TEMPLATES = ["$A", "$A </s>", "<s> $A", "<s> $A </s>", "</s> $A", "<|sep|> <s> $A </s> <|sep|>"]
CONTEXT_LENGTH = 48


def character_tokenizer(template="$A", kind="bpe"):
    """A token for each character, so that a text's right tokens are known without a tokenizer."""
    if kind == "bpe":
        backend = Tokenizer(models.BPE(VOCABULARY, merges=[], unk_token="<unk>"))
    else:
        backend = Tokenizer(models.Unigram([(token, -1.0) for token in VOCABULARY], unk_id=0))
    backend.add_special_tokens(CONTROL)
    special_tokens = [(token, VOCABULARY[token]) for token in CONTROL]
    backend.post_processor = processors.TemplateProcessing(single=template, special_tokens=special_tokens)
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


def ids(tokens):
    return [VOCABULARY[token] for token in tokens]


def random_model(architecture="llama", vocab_size=None):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=vocab_size or len(VOCABULARY),
        hidden_size=16,
        intermediate_size=32,
        ffn_dim=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=CONTEXT_LENGTH,
        initializer_range=0.5,
        init_std=0.5,
    )
    return AutoModelForCausalLM.from_config(config).eval()


def forward_pass(model, context, answer):
    """The log-probability of the tokens `answer` after the tokens `context`."""
    predictions = model(torch.tensor([context + answer[:-1]])).logits[0, len(context) - 1 :].log_softmax(-1)
    return predictions[range(len(answer)), answer].sum().item()


class Case:
    """A saved model whose tokenizer has `template`, with the scorer that is loaded from it."""

    def __init__(self, folder, architecture, template):
        self.model = random_model(architecture)
        self.model.save_pretrained(folder)
        character_tokenizer(template).save_pretrained(folder)
        self.scorer = load_model(str(folder), "main", "cpu", batch_size=2)
        self.start = ids(template.partition("$A")[0].split())

    def context(self, text):
        return (self.start + ids(text)) or ids(["<s>"])

    def log_probability(self, context, answer):
        return forward_pass(self.model, self.context(context), ids(answer))


# Llama is scored on prefix trees, and OPT by HFLM's code.
@pytest.fixture(scope="module", params=[*(("llama", t) for t in TEMPLATES), ("opt", "<s> $A </s>")], ids=" ".join)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("model"), *request.param)


def test_benchmark_items(case):
    contexts = ["Why?", "", " ", "<s>Why </s> not?"]
    choices = ["so", "a </s> b", "<|sep|>"]
    items = [Item(index=0, subject="", context=context, choices=choices, gold=1) for context in contexts]
    for context, result in zip(contexts, score_items(case.scorer, {"piqa": items}), strict=True):
        question = context.rstrip()
        answers = [f"{context} {choice}".removeprefix(question) for choice in choices]
        expected = [case.log_probability(question, answer) for answer in answers]
        assert result["log_probabilities"] == pytest.approx(expected, abs=1e-3)
        assert result["bits_per_byte"] == pytest.approx(-expected[1] / math.log(2) / len(answers[1]), abs=1e-4)


@pytest.mark.parametrize("text", ["A short text.", "<s>Struck out</s> and <unk>."])
def test_held_out_text(case, text):
    (result,) = score_passages(case.scorer, [{"index": 0, "text": text}])
    assert result["bits"] == pytest.approx(-case.log_probability("", text) / math.log(2), abs=1e-3)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_passage_of_several_windows_is_scored_on_its_own_tokens_alone(template):
    model = random_model()
    model.lm_head.weight.data.zero_()
    scorer = SharedPrefixLM(model, tokenizer=character_tokenizer(template))
    (result,) = score_passages(scorer, [{"index": 0, "text": "a</s>" * 30}])
    assert result["bits"] == pytest.approx(150 * math.log2(len(VOCABULARY)))


def test_generation_goes_on_from_the_prompts_last_token(case):
    prompts = ["Once </s> upon", "A"]
    settings = {"until": [], "max_gen_toks": 4, "do_sample": False}
    replies = case.scorer.generate_until([Instance("generate_until", {}, (prompt, settings), 0) for prompt in prompts])
    for prompt, reply in zip(prompts, replies, strict=True):
        context = torch.tensor([case.context(prompt)])
        output = case.model.generate(
            context, attention_mask=torch.ones_like(context), max_new_tokens=4, do_sample=False
        )
        tokens = output[0, context.shape[1] :]
        assert reply == case.scorer.tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.slow
def test_stock_tasks(case, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "Why </s>?", "answer": "So <s>."}))
    task = {
        "task": "mine",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path / "cache")},
        "test_split": "test",
        "doc_to_target": "answer",
    }

    def score(**settings):
        (tmp_path / "task.yaml").write_text(json.dumps(task | settings))
        return StockTask(str(tmp_path / "task.yaml"), limit=1).score(case.scorer)[1]

    answer = score(output_type="loglikelihood", doc_to_text="question", metric_list=[{"metric": "perplexity"}])
    assert -math.log(answer["perplexity"]) == pytest.approx(case.log_probability("Why </s>?", "So <s>."), abs=1e-3)
    passage = score(output_type="loglikelihood_rolling", doc_to_text="", metric_list=[{"metric": "bits_per_byte"}])
    assert passage["bits_per_byte"] == pytest.approx(-case.log_probability("", "So <s>.") / math.log(2) / 7, abs=1e-3)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_text_that_spells_control_tokens_stays_text(kind):
    tokenizer = character_tokenizer("<s> $A </s>", kind)
    encoder = TextEncoder(tokenizer, len(VOCABULARY))

    @given(st.lists(st.sampled_from([*CONTROL, "a", " ", "<", "\n"])).map("".join))
    def check(text):
        assert encoder.encode(text) == ids(text)

    check()
    assert encoder.start_tokens == ids(["<s>"])
    assert encoder.encode("aéb") == ids(["a", "<unk>", "b"])
    assert tokenizer.eos_token_id == VOCABULARY["</s>"]


def test_our_own_tokenizer_scores_end_of_text_as_it_is_trained_on(small_tokenizer):
    from data_pipeline.tokenizer import load_tokenizer

    text = "<|endoftext|>One page.<|endoftext|>"
    tokens = load_tokenizer(small_tokenizer).encode(text).ids
    assert 511 not in tokens
    model = random_model(vocab_size=512)
    scorer = SharedPrefixLM(model, tokenizer=AutoTokenizer.from_pretrained(small_tokenizer))
    (result,) = score_passages(scorer, [{"index": 0, "text": text}])
    assert result["bits"] == pytest.approx(-forward_pass(model, [511], tokens) / math.log(2), abs=1e-3)


def word_tokenizer(**special_tokens):
    backend = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "the": 2, "cat": 3}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", **special_tokens)


def test_a_tokenizer_that_cannot_spell_a_control_token_says_so():
    with pytest.raises(EvalError, match="cannot encode </s> as text"):
        TextEncoder(word_tokenizer(eos_token="</s>"), vocab_size=4).encode("the </s> cat")


def test_a_tokenizer_with_nothing_to_start_from_says_so():
    scorer = SharedPrefixLM(random_model(), tokenizer=word_tokenizer())
    with pytest.raises(EvalError, match="no bos_token or eos_token"):
        list(score_passages(scorer, [{"index": 0, "text": "the cat"}]))


@pytest.mark.models
@pytest.mark.parametrize(("name", "start"), [("google-t5/t5-small", []), ("FacebookAI/roberta-base", ["<s>"])])
def test_published_tokenizers_keep_ordinary_text_and_spell_out_control_tokens(name, start):
    stock = AutoTokenizer.from_pretrained(name)
    encoder = TextEncoder(AutoTokenizer.from_pretrained(name), len(stock))
    ordinary = "It's naïve: 1,234.5 < 2 東京"
    assert encoder.encode(ordinary) == stock.encode(ordinary, add_special_tokens=False)
    assert encoder.start_tokens == stock.convert_tokens_to_ids(start)
    assert stock.eos_token_id not in encoder.encode("One </s> two</s>")
