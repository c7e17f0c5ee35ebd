"""Token ids beside those of the Python `tokenizers` package, on seeded random Unicode."""

import json
import random
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as steps

TOKENIZERS = Path(__file__).resolve().parents[2] / ".tools/tokenizers"
PIECES = [
    *"   \n\n\r\t\x0b\x1f\x85\xa0\u2003\u2028\u3000\u200b\u200d\ufeff\0\x04",
    *"0179²½٣Ⅷ〇!/.,_-'\"<|>€🙂。",
    *"aZsSſKßİǅʰéДж日本のカ한ع\u0301\u0323\u093e\u1112\u1161\u212b",
    *["'s", "'S", "'t", "'re", "'VE", "'m", "'ll", "'Ll", "'d", "'ſ", "the", "The", "HTTP", "12345", "\r\n"],
    *["<|endoftext|>", "<|im_start|>", "[MASK]", "</s>"],
]


def random_texts(count, strange=0.05):
    """Short ones, and one long. `strange` is the share of characters that are drawn from all of Unicode."""
    rng = random.Random(0)

    def piece():
        if rng.random() < strange:
            return chr(
                rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000), rng.randrange(0xE000, 0x110000)])
            )
        return rng.choice(PIECES) * rng.choices([1, 2, 3, 70], [80, 12, 7, 1])[0]

    lengths = [*(rng.randrange(40) for _ in range(count)), 20 * count]
    texts = ["".join(piece() for _ in range(length)) for length in lengths]
    return [*texts[:-1], texts[-1].replace("<|", "")]


def assert_same_ids(cli, tokenizer, file, texts, special_tokens="parse"):
    flags = ["--tokenizer", file, "--tokenize", "text", "--special-tokens", special_tokens, "--overwrite"]
    cli.convert_samples([{"text": text} for text in texts], "ds", *flags)
    tokenizer.encode_special_tokens = special_tokens == "text"
    for text, sample in zip(texts, cli.samples("ds"), strict=True):
        assert sample["tokens"] == tokenizer.encode(text, add_special_tokens=False).ids, ascii(text)


@pytest.mark.parametrize("name", ["gpt2", "SmolLM2-135M-Instruct", "bert-base-multilingual-cased", "t5-small"])
def test_the_tokenizers_of_real_models(cli, name):
    file = TOKENIZERS / f"{name}.json"
    assert_same_ids(cli, Tokenizer.from_file(str(file)), file, random_texts(400))


@pytest.fixture(scope="module")
def unsplit():
    """A tokenizer whose merges reach across words, so that a word that ends elsewhere gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = split()
    options = {"initial_alphabet": steps.ByteLevel.alphabet(), "special_tokens": ["<|endoftext|>"]}
    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    tokenizer.train_from_iterator(random_texts(400)[:-1], trainer)
    return tokenizer.to_str()


def split(*patterns, behavior="isolated", invert=False):
    splits = [steps.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    return steps.Sequence([*splits, steps.ByteLevel(add_prefix_space=False, use_regex=False)])


def with_model(**options):
    return lambda tokenizer: [setattr(tokenizer.model, name, value) for name, value in options.items()]


def with_tokens(*tokens):
    return lambda tokenizer: tokenizer.add_tokens(list(tokens))


def with_normalizer(normalizer):
    return lambda tokenizer: setattr(tokenizer, "normalizer", normalizer)


GPT2 = steps.ByteLevel(add_prefix_space=False)
ENDINGS, SPACES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA = ENDINGS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN35 = ENDINGS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K = f"{UPPER}*{LOWER}+{ENDINGS}?|{UPPER}+{LOWER}*{ENDINGS}?" + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
DEEPSEEK = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
DEEPSEEK = (DEEPSEEK + r"| ?[\p{P}\p{S}]+[\r\n]*" + SPACES).replace(r"\r\n", "\r\n")

# Each is a pre-tokenizer, and other changes to the tokenizer.
FAST = {
    "gpt2": [GPT2],
    "digits": [steps.Sequence([steps.Digits(individual_digits=True), GPT2])],
    "llama3": [split(LLAMA), with_model(ignore_merges=True)],
    "inverted": [split(LLAMA, behavior="removed", invert=True)],
    "qwen2": [split(LLAMA.replace("{1,3}", "")), with_normalizer(normalizers.NFC())],
    "qwen3.5": [split(QWEN35)],
    "o200k": [split(O200K)],
    "tekken": [split(O200K.replace(ENDINGS + "?", "").replace("{1,3}", ""))],
    "deepseek": [split(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", DEEPSEEK)],
    "added": [
        GPT2,
        with_normalizer(normalizers.NFC()),
        with_tokens("  ", "   ", "Å", AddedToken("s>", normalized=False)),
    ],
}
SLOW = {
    "repeat of a repeat": [split(LLAMA.replace("{1,3}", "{1,3}+"))],
    "removed": [split(LLAMA.replace("{1,3}", ""), r"\d", behavior="removed", invert=True)],
    "prefix space": [steps.ByteLevel(add_prefix_space=True)],
    "whole numbers": [steps.Sequence([steps.Digits(individual_digits=False), GPT2])],
    "lowercase": [GPT2, with_normalizer(normalizers.Lowercase())],
    "stripping": [GPT2, with_tokens(AddedToken("[MASK]", lstrip=True), AddedToken("HTTP", single_word=True))],
}


def saved(cli, unsplit, name):
    tokenizer = Tokenizer.from_str(unsplit)
    tokenizer.pre_tokenizer, *changes = (FAST | SLOW)[name]
    for change in changes:
        change(tokenizer)
    file = json.loads(tokenizer.to_str())
    if name in FAST:
        # The general code refuses this, so a text that takes the slow way fails the test.
        file["decoder"] = "none"
    (cli.folder / "tokenizer.json").write_text(json.dumps(file))
    return tokenizer


@pytest.mark.parametrize("name", [*FAST, *SLOW])
def test_kinds_of_byte_level_bpe(cli, unsplit, name):
    # Beside `Digits`, a text with a numeral that Unicode has only just added does take the slow way.
    texts = random_texts(400, strange=0 if name == "digits" else 0.05)
    assert_same_ids(cli, saved(cli, unsplit, name), "tokenizer.json", texts)


@pytest.mark.parametrize("name", ["added", "lowercase"])
def test_special_tokens_as_text(cli, unsplit, name):
    assert_same_ids(cli, saved(cli, unsplit, name), "tokenizer.json", random_texts(100), "text")


def test_very_long_words_and_more_words_than_are_remembered(cli, unsplit):
    rng = random.Random(0)
    words = [" " + "".join(rng.choices("bcfgjkqwxy", k=200)) for _ in range(6000)]
    texts = ["a" * 100_000, " " * 100_000 + "1", "".join(words + words[:100] + words[-100:])]
    assert_same_ids(cli, saved(cli, unsplit, "digits"), "tokenizer.json", texts)


def test_the_text_of_a_special_token_is_counted_and_warned_about(cli, unsplit):
    saved(cli, unsplit, "gpt2")
    (cli.folder / "in.jsonl").write_text('{"text": "a<|endoftext|>b<|endoftext|>"}\n{"text": "<|endoftext"}\n')
    command = ["convert", "in.jsonl", "-o", "ds", "--overwrite", "--tokenizer", "tokenizer.json", "--tokenize", "text"]
    for flags, warns, parsed in [([], True, 2), (["parse"], False, 2), (["text"], False, 0)]:
        done = cli.run(*command, "--eos", "<|endoftext|>", "--json", *(f"--special-tokens={how}" for how in flags))
        assert json.loads(done.stdout)["special_tokens"] == 2
        assert ("a special token 2 times" in done.stderr) == warns
        assert [sample["tokens"].count(0) for sample in cli.samples("ds")] == [parsed + 1, 1]
