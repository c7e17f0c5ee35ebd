"""A language model and a tokenizer that know the words of `package_support.sample`."""

import tokenizers
import torch
import transformers

# The id of a number is that number.
WORDS = [*map(str, range(100)), "sample", "<end>", "<unknown>"]


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unknown>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", pad_token="<end>", model_input_names=["input_ids", "attention_mask"]
    )


def model():
    torch.manual_seed(0)
    end = WORDS.index("<end>")
    sizes = {"vocab_size": len(WORDS), "n_positions": 32, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=end, eos_token_id=end))
