"""Converts a SmolLM checkpoint in bfloat16 safetensors into an 8-bit GGUF file.

Usage: python -m hookbench.engine.models.local.convert SOURCE_DIRECTORY TARGET_FILE NAME
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors

from hookbench.engine.utils.json_values import Json

_Q8 = gguf.GGMLQuantizationType.Q8_0


def convert_checkpoint(source: Path, target: Path, name: str) -> None:
    config, tokenizer, tokenizer_config = (
        json.loads((source / f"{part}.json").read_bytes())
        for part in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_chat_template(tokenizer_config["chat_template"])
    _add_architecture(writer, config)
    _add_vocabulary(writer, tokenizer)
    _add_weights(writer, config, (source / "model.safetensors").read_bytes())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    fields = {
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_hidden_layers": writer.add_block_count,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
    }
    for key, add in fields.items():
        add(config[key])
    writer.add_rope_dimension_count(_get_head_size(config))


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Json) -> None:
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    token_types = [gguf.TokenType.NORMAL] * len(ids)
    for added in tokenizer["added_tokens"]:
        token_types[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(sorted(ids, key=ids.__getitem__))
    writer.add_token_types(token_types)
    writer.add_token_merges(merges)


def _add_weights(writer: gguf.GGUFWriter, config: Json, checkpoint: bytes) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    # Rotary embedding pairs row i of a head with row i + half here, and with row i + 1 in GGUF.
    row_order = np.arange(_get_head_size(config)).reshape(2, -1).T.ravel()
    for key, tensor in sorted(safetensors.deserialize(checkpoint)):  # type: ignore[no-untyped-call]
        # A bfloat16 is the upper half of a float32.
        bits = np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16
        weights = bits.view("<f4").reshape(tensor["shape"])
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            heads = weights.reshape(-1, len(row_order), weights.shape[1])
            weights = heads[:, row_order].reshape(weights.shape)
        name = f"{names[key.removesuffix('.weight')]}.weight"
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, _Q8), raw_dtype=_Q8)


def _get_head_size(config: Json) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


if __name__ == "__main__":
    convert_checkpoint(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
