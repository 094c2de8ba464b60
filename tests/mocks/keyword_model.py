"""A real BERT classifier in a folder, with weights that are set here and not trained.

It gives its second label to any text that holds the keyword, and its first to all others.
"""

import json
import struct

WIDTH = 4


def install(stockade, keyword: str, labels: tuple[str, str]):
    """Returns the folder."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", keyword]
    config = {
        "architectures": ["BertForSequenceClassification"],
        "model_type": "bert",
        "id2label": dict(enumerate(labels)),
        "vocab_size": len(words),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0,
        "max_position_embeddings": 128,
        "type_vocab_size": 2,
        "initializer_range": 0.02,
        "layer_norm_eps": 1e-12,
        "pad_token_id": 0,
    }
    folder = stockade.folder / keyword
    stockade.write(folder / "config.json", json.dumps(config))
    stockade.write(folder / "vocab.txt", "\n".join(words))
    stockade.write(folder / "model.safetensors", _safetensors(_weights(len(words))))
    return folder


def _weights(words: int) -> dict[str, list]:
    def scaled(factor):
        return [[factor * (row == column) for column in range(WIDTH)] for row in range(WIDTH)]

    # Attention is even, and carries the keyword's own direction to every position.
    carry = [[0] * WIDTH] * 2 + scaled(1000)[2:]
    layer, zeros = "encoder.layer.0", [0] * WIDTH
    weights = {
        "bert.embeddings.word_embeddings.weight": [[1, -1, 0, 0]] * (words - 1) + [[0, 0, 1, -1]],
        "bert.embeddings.position_embeddings.weight": [zeros] * 128,
        "bert.embeddings.token_type_embeddings.weight": [zeros] * 2,
        "classifier.weight": [zeros, [0, 0, 20, 0]],
        "classifier.bias": [0, -8],
    }
    for name, weight in {
        "embeddings.LayerNorm": [1] * WIDTH,
        f"{layer}.attention.self.query": scaled(0),
        f"{layer}.attention.self.key": scaled(0),
        f"{layer}.attention.self.value": carry,
        f"{layer}.attention.output.dense": scaled(1),
        f"{layer}.attention.output.LayerNorm": [1] * WIDTH,
        f"{layer}.intermediate.dense": scaled(0),
        f"{layer}.output.dense": scaled(0),
        f"{layer}.output.LayerNorm": [1] * WIDTH,
        "pooler.dense": scaled(1),
    }.items():
        weights |= {f"bert.{name}.weight": weight, f"bert.{name}.bias": zeros}
    return weights


def _safetensors(weights: dict[str, list]) -> bytes:
    header, data = {}, b""
    for name, value in weights.items():
        is_matrix = isinstance(value[0], list)
        numbers = [number for row in value for number in row] if is_matrix else value
        packed = struct.pack(f"<{len(numbers)}f", *numbers)
        shape = [len(value), WIDTH] if is_matrix else [len(value)]
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += packed
    head = json.dumps(header).encode()
    return struct.pack("<Q", len(head)) + head + data
