"""The single ops that PyTorch's transformer layers become in inference, as ordinary ones."""

import math

from torch import Tensor
from torch.nn import functional

# A mask of this type is [batch, keys]. The others broadcast to the scores as they are.
_KEY_PADDING = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The mask hides a key wherever it is not zero."""
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    query, key, value = (
        functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts
    )
    scores = query / math.sqrt(width // heads) @ key.mT
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden != 0, -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return result, None
    return result, weights.mean(1) if averages_weights else weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norm_first: bool,
    epsilon: float,
    norm1_weight: Tensor,
    norm1_bias: Tensor,
    norm2_weight: Tensor,
    norm2_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, out_weight, out_bias)
        return multi_head_attention(x, x, x, width, heads, *weights, mask, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, up_weight, up_bias)
        # On a GPU, PyTorch's fused layer has cuBLASLt's GELU, whatever the module was given.
        form = "tanh" if x.is_cuda else "none"
        x = functional.gelu(x, approximate=form) if uses_gelu else x.relu()
        return functional.linear(x, down_weight, down_bias)

    blocks = [(attend, norm1_weight, norm1_bias), (feed_forward, norm2_weight, norm2_bias)]
    for block, weight, bias in blocks:
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, epsilon)
    return x
