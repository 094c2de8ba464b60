"""Makes the tiny models in this folder, and records what PyTorch makes of some texts.

The weights are random. It needs `torch` and `transformers`, which the tests do not.
"""

import json
import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

HERE = Path(__file__).parent
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = list(string.ascii_lowercase)
TEXTS = ["", "Hello", "Héllo there, wide World", "a b c d e f g h i j k l m n o p q r s t u v w x"]
SHAPE = {
    "vocab_size": 64,
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 34,
    "initializer_range": 0.6,
}


def word_pieces(folder: Path) -> Any:
    vocabulary = SPECIAL + LETTERS + [f"##{letter}" for letter in LETTERS]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt"))


def unigrams(folder: Path) -> Any:
    pieces = [(piece, -1.0) for piece in [*SPECIAL, "▁", *LETTERS, *(f"▁{x}" for x in LETTERS)]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 1))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer


def labels(*names: str) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names))}


def make(name: str, model: Any, make_tokenizer: Any, score: Any) -> None:
    folder = HERE / name
    model.eval().save_pretrained(folder)
    tokenizer = make_tokenizer(folder)
    logits = {text: model(torch.tensor([tokenizer.encode(text).ids])).logits[0] for text in TEXTS}
    expected = {text: score(values).tolist() for text, values in logits.items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    torch.manual_seed(0)
    several = transformers.BertConfig(
        **SHAPE, **labels("rude", "threat", "spam"), problem_type="multi_label_classification"
    )
    make("bert", transformers.BertForSequenceClassification(several), word_pieces, torch.sigmoid)

    # The settings of DeBERTa-v3.
    deberta = transformers.DebertaV2Config(
        **SHAPE,
        **labels("SAFE", "INJECTION"),
        relative_attention=True,
        position_buckets=16,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        pooler_hidden_size=SHAPE["hidden_size"],
    )
    model = transformers.DebertaV2ForSequenceClassification(deberta)
    make("deberta", model, unigrams, lambda logits: logits.softmax(-1))

    tagger = transformers.BertConfig(**SHAPE, **labels("O", "B-PER", "I-PER"))
    model = transformers.BertForTokenClassification(tagger)
    make("tagger", model, word_pieces, lambda logits: 1 - logits.softmax(-1)[1:-1, 0])


if __name__ == "__main__":
    main()
