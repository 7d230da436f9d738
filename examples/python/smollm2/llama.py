"""A Llama, as SmolLM2 is one, with the tensor names and the settings of Hugging Face's files."""

import json
from pathlib import Path
from typing import Any

import reprise as rp


class Cache:
    """The keys and values of the tokens so far. The position is a tensor, so no shape changes."""

    def __init__(self, llama: "Llama", length: int) -> None:
        device = llama.module.device
        shape = [1, llama.key_heads, length, llama.head_width]
        self.layers = [(device.zeros(shape), device.zeros(shape)) for _ in llama.blocks]
        self.position = device.zeros([], dtype=rp.int64)


def rotate(x: rp.Tensor, angles: rp.Tensor) -> rp.Tensor:
    first, second = x.split(x.shape[-1] // 2, axis=-1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return rp.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Block:
    def __init__(self, place: rp.Module, config: dict[str, Any], head_width: int) -> None:
        width, hidden = config["hidden_size"], config["intermediate_size"]
        queries = config["num_attention_heads"] * head_width
        keys = config["num_key_value_heads"] * head_width
        epsilon = config["rms_norm_eps"]
        attention, mlp = place.child("self_attn"), place.child("mlp")
        self.head_width = head_width
        self.attention_norm = rp.RmsNorm(place, "input_layernorm", width, epsilon=epsilon)
        self.query = rp.Linear(attention, "q_proj", width, queries, bias=False)
        self.key = rp.Linear(attention, "k_proj", width, keys, bias=False)
        self.value = rp.Linear(attention, "v_proj", width, keys, bias=False)
        self.output = rp.Linear(attention, "o_proj", queries, width, bias=False)
        self.mlp_norm = rp.RmsNorm(place, "post_attention_layernorm", width, epsilon=epsilon)
        self.gate = rp.Linear(mlp, "gate_proj", width, hidden, bias=False)
        self.up = rp.Linear(mlp, "up_proj", width, hidden, bias=False)
        self.down = rp.Linear(mlp, "down_proj", hidden, width, bias=False)

    def __call__(
        self, x: rp.Tensor, angles: rp.Tensor, cache: Cache | None, number: int
    ) -> rp.Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).reshape(*x.shape[:2], -1, self.head_width).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        query, key = rotate(query, angles), rotate(key, angles)
        if cache is None:
            mixed = rp.attention(query, key, value, causal=True)
        else:
            keys, values = cache.layers[number]
            rp.dynamic_update_slice(keys, 2, cache.position, key)
            rp.dynamic_update_slice(values, 2, cache.position, value)
            seen = rp.arange(x.device, keys.shape[2]) <= cache.position
            mixed = rp.attention(query, keys, values, mask=seen)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(self.gate(normed).silu() * self.up(normed))


class Llama:
    def __init__(self, device: rp.Device, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        # Transformers 5 has moved these into a dictionary.
        rope = config.get("rope_parameters") or config
        plain = {"model_type": "llama", "hidden_act": "silu", "rope_type": "default"}
        plain_off = ["rope_scaling", "attention_bias", "mlp_bias", "attention_dropout"]
        for name, value in (config | rope).items():
            if plain.get(name, value) != value or (name in plain_off and value):
                raise ValueError(f"{folder} has {name} = {value!r}, which this Llama lacks")

        width, words = config["hidden_size"], config["vocab_size"]
        self.head_width = config.get("head_dim") or width // config["num_attention_heads"]
        self.key_heads = config["num_key_value_heads"]
        self.module = rp.Module(device)
        trunk = self.module.child("model")
        self.embedding = rp.Embedding(trunk, "embed_tokens", words, width)
        self.blocks = [
            Block(trunk.child("layers").child(str(number)), config, self.head_width)
            for number in range(config["num_hidden_layers"])
        ]
        self.norm = rp.RmsNorm(trunk, "norm", width, epsilon=config["rms_norm_eps"])
        self.head = self.embedding.weight
        if not config["tie_word_embeddings"]:
            self.head = self.module.child("lm_head").parameter("weight", [words, width])
        rp.load_checkpoint(folder / "model.safetensors", self.module.tensors())
        steps = rp.arange(device, self.head_width, step=2) / self.head_width
        self.frequencies = 1 / rope["rope_theta"] ** steps

    def __call__(self, tokens: rp.Tensor, cache: Cache | None = None) -> rp.Tensor:
        """The logits for `tokens` [batch, positions] or, with a cache, for one token [1, 1]."""
        positions = rp.arange(tokens.device, tokens.shape[1]) if cache is None else cache.position
        angles = positions[..., None] * self.frequencies
        x = self.embedding(tokens)
        for number, block in enumerate(self.blocks):
            x = block(x, angles, cache, number)
        if cache is not None:
            rp.assign(cache.position, cache.position + 1)
        return rp.linear(self.norm(x), self.head)
