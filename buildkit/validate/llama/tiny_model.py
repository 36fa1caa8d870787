"""A 10 MB Llama with random weights: enough to run every layer, with nothing to download."""

from pathlib import Path

from buildkit import files, home

_LAYERS, _WIDTH, _FEED_FORWARD, _HEADS, _KV_HEADS, _VOCABULARY = 4, 256, 1024, 4, 2, 2048


def path() -> Path:
    model = home.folder("models") / "tiny-1.gguf"
    if not model.exists():
        with files.atomically(model) as draft:
            _write(draft)
    return model


def _write(destination: Path) -> None:
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(destination, "llama")
    writer.add_block_count(_LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_FEED_FORWARD)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(_VOCABULARY)
    writer.add_tokenizer_model("no_vocab")
    random = np.random.default_rng(0)

    def matrix(name: str, rows: int, columns: int) -> None:
        weights = random.normal(0, columns**-0.5, (rows, columns))
        writer.add_tensor(f"{name}.weight", weights.astype(np.float16))

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))

    kv_width = _WIDTH * _KV_HEADS // _HEADS
    matrix("token_embd", _VOCABULARY, _WIDTH)
    for block in (f"blk.{layer}" for layer in range(_LAYERS)):
        norm(f"{block}.attn_norm")
        matrix(f"{block}.attn_q", _WIDTH, _WIDTH)
        matrix(f"{block}.attn_k", kv_width, _WIDTH)
        matrix(f"{block}.attn_v", kv_width, _WIDTH)
        matrix(f"{block}.attn_output", _WIDTH, _WIDTH)
        norm(f"{block}.ffn_norm")
        matrix(f"{block}.ffn_gate", _FEED_FORWARD, _WIDTH)
        matrix(f"{block}.ffn_up", _FEED_FORWARD, _WIDTH)
        matrix(f"{block}.ffn_down", _WIDTH, _FEED_FORWARD)
    norm("output_norm")
    matrix("output", _VOCABULARY, _WIDTH)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
