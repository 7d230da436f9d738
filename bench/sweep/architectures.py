"""The models whose problems are collected. Each is made from a configuration, with no download."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Size(NamedTuple):
    batch: int
    length: int
    """An image's side, or the count of tokens, frames or samples."""


@dataclass(frozen=True)
class Architecture:
    """A model, its loss on a batch of a given size, and how it is trained."""

    name: str
    build: Callable[[Size], Any]
    loss: Callable[[Any, Size], Tensor]
    usual: Size
    odd: Size
    channels_last: bool = False
    autocast: bool = True


def _images(model: Any, size: Size) -> Tensor:
    filters = (weight for weight in model.parameters() if weight.dim() == 4)
    is_plain = all(weight.is_contiguous() for weight in filters)
    return torch.empty(
        (size.batch, 3, size.length, size.length),
        device="cuda",
        memory_format=torch.contiguous_format if is_plain else torch.channels_last,
    )


def _integers(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64, device="cuda")


def _classify(model: Any, size: Size) -> Tensor:
    """The loss of a classifier, of images or of their pixels."""
    logits = model(_images(model, size))
    if isinstance(logits, dict):
        logits = logits["out" if "out" in logits else "logits"]
    return functional.cross_entropy(logits, _integers(size.batch, *logits.shape[2:]))


def _timm(
    name: str,
    usual: tuple[int, int] = (64, 224),
    odd: tuple[int, int] = (37, 203),
    *,
    sized: bool = False,
    channels_last: bool = True,
    autocast: bool = True,
    **options: Any,
) -> Architecture:
    def build(size: Size) -> Any:
        import timm

        side = {"img_size": size.length} if sized else {}
        classes = 1000 if size.length == usual[1] else 397
        return timm.create_model(name, num_classes=classes, **side, **options)

    return Architecture(name, build, _classify, Size(*usual), Size(*odd), channels_last, autocast)


def _torchvision(
    name: str,
    usual: tuple[int, int] = (64, 224),
    odd: tuple[int, int] = (37, 203),
    *,
    channels_last: bool = False,
    autocast: bool = True,
    **options: Any,
) -> Architecture:
    def build(_: Size) -> Any:
        import torchvision

        return torchvision.models.get_model(name, weights=None, **options)

    return Architecture(name, build, _classify, Size(*usual), Size(*odd), channels_last, autocast)


Inputs = Callable[[Any, Size], dict[str, Tensor]]


def _tokens(_: Any, size: Size) -> dict[str, Tensor]:
    return {"input_ids": _integers(*size), "labels": _integers(*size)}


def _padded_tokens(model: Any, size: Size) -> dict[str, Tensor]:
    return _tokens(model, size) | {"attention_mask": _integers(*size)}


def _labelled_texts(model: Any, size: Size) -> dict[str, Tensor]:
    return _padded_tokens(model, size) | {"labels": _integers(size.batch)}


def _translations(model: Any, size: Size) -> dict[str, Tensor]:
    return _padded_tokens(model, size) | {"labels": _integers(size.batch, size.length // 2)}


def _spectrograms(model: Any, size: Size) -> dict[str, Tensor]:
    shape = (size.batch, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return {"input_features": torch.empty(shape, device="cuda"), "labels": _integers(*size)}


def _waveforms(_: Any, size: Size) -> dict[str, Tensor]:
    return {"input_values": torch.empty(size, device="cuda"), "labels": _integers(size.batch)}


def _pixels(model: Any, size: Size) -> dict[str, Tensor]:
    return {"pixel_values": _images(model, size)}


def _labelled_images(model: Any, size: Size) -> dict[str, Tensor]:
    return _pixels(model, size) | {"labels": _integers(size.batch)}


def _labelled_pixels(model: Any, size: Size) -> dict[str, Tensor]:
    return _labelled_images(model, size) | {"labels": _integers(*size, size.length)}


def _transformers(
    class_name: str,
    inputs: Inputs,
    usual: tuple[int, int] = (16, 512),
    odd: tuple[int, int] = (11, 317),
    *,
    autocast: bool = True,
    **options: Any,
) -> Architecture:
    def build(_: Size) -> Any:
        import transformers

        model_class = getattr(transformers, class_name)
        config = model_class.config_class(**options)
        config.use_cache = False
        return model_class(config)

    def loss(model: Any, size: Size) -> Tensor:
        return model(**inputs(model, size)).loss

    name = class_name.split("For")[0].removesuffix("LMHeadModel").lower()
    return Architecture(name, build, loss, Size(*usual), Size(*odd), autocast=autocast)


def _decoder(
    class_name: str, width: int, heads: tuple[int, int], inputs: Inputs = _tokens, **options: Any
) -> Architecture:
    """`heads` are those of the queries, and those of the keys and values."""
    shape = {
        "num_hidden_layers": 2,
        "hidden_size": width,
        "intermediate_size": width * 11 // 4,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
    }
    return _transformers(class_name, inputs, (4, 1024), (3, 731), **shape | options)


Options = dict[str, Any]

_ONE_EACH = (1, 1, 1, 1)
_TWO_EACH = (2, 2, 2, 2)
_LAYERS: Options = {"num_hidden_layers": 2}
_BOTH_STACKS: Options = {"encoder_layers": 1, "decoder_layers": 1}
_T5: Options = {"num_layers": 2, "num_decoder_layers": 2, "decoder_start_token_id": 0}
_SEGMENTER: Options = {"usual": (8, 512), "odd": (5, 385), "weights_backbone": None}
_AUDIO: Options = {"num_hidden_layers": 1, "mask_time_prob": 0.0, "layerdrop": 0.0}

_TIMM = (
    _timm("resnet50", (128, 224), layers=_TWO_EACH),
    _timm("resnext50_32x4d", layers=_TWO_EACH),
    _timm("seresnet50", layers=_ONE_EACH, channels_last=False),
    _timm("ecaresnet26t", layers=_ONE_EACH),
    _timm("resnest14d", odd=(37, 200)),
    _timm("res2net50_26w_4s", layers=_ONE_EACH),
    _timm("resnetv2_50d_gn", (32, 224), layers=_ONE_EACH),
    _timm("resnetblur18", layers=_ONE_EACH),
    _timm("nf_resnet26"),
    _timm("regnety_008"),
    _timm("efficientnet_b0", drop_rate=0.2, drop_path_rate=0.1),
    _timm("tf_efficientnet_lite0", channels_last=False),
    _timm("mixnet_s"),
    _timm("mobilenetv3_large_100", (128, 224)),
    _timm("mobilenetv4_conv_small", (128, 224)),
    _timm("ghostnet_100"),
    _timm("convnext_tiny", depths=_ONE_EACH, drop_path_rate=0.1),
    _timm("convnextv2_nano", depths=_ONE_EACH, channels_last=False),
    _timm("inception_next_tiny", depths=_ONE_EACH),
    _timm("convmixer_768_32", (16, 224), (9, 203)),
    _timm("cspdarknet53", (32, 256), (19, 224)),
    _timm("ese_vovnet19b_dw"),
    _timm("hrnet_w18_small", odd=(37, 160)),
    _timm("poolformer_s12"),
    _timm("focalnet_tiny_srf"),
    _timm("vit_base_patch16_224", odd=(37, 208), sized=True, depth=2),
    _timm("deit3_small_patch16_224", odd=(37, 240), sized=True, depth=1, autocast=False),
    _timm("beit_base_patch16_224", odd=(37, 208), sized=True, depth=1),
    _timm("eva02_small_patch14_224", odd=(37, 210), sized=True, depth=1),
    _timm("aimv2_large_patch14_224", (32, 224), (19, 210), sized=True, depth=1),
    _timm("cait_xxs24_224", odd=(37, 208), sized=True, depth=1),
    _timm("xcit_tiny_12_p16_224", odd=(37, 208), depth=1),
    _timm("swin_tiny_patch4_window7_224", odd=(37, 200), sized=True, depths=_TWO_EACH),
    _timm("swinv2_tiny_window8_256", (32, 256), (19, 192), sized=True, depths=(2, 2, 1, 1)),
    _timm("pvt_v2_b1", depths=_ONE_EACH, channels_last=False),
    _timm("levit_128s", odd=(37, 224), depth=(1, 1, 1)),
    _timm("mobilevit_xs", (64, 256), (37, 200)),
    _timm("edgenext_x_small", (64, 256), depths=(1, 2, 2, 2)),
    _timm("mixer_b16_224", odd=(37, 208), sized=True),
    _timm("gmlp_s16_224", odd=(37, 208), sized=True),
)

_TORCHVISION = (
    _torchvision("alexnet", (128, 224)),
    _torchvision("vgg11", (32, 224), (19, 203), channels_last=True),
    _torchvision("resnet18", autocast=False),
    _torchvision("squeezenet1_1"),
    _torchvision("googlenet", aux_logits=False, init_weights=False, channels_last=True),
    _torchvision("inception_v3", (32, 299), (19, 267), aux_logits=False, init_weights=False),
    _torchvision("mobilenet_v2"),
    _torchvision("mnasnet0_5", autocast=False, channels_last=True),
    _torchvision("shufflenet_v2_x1_0"),
    _torchvision("regnet_x_400mf"),
    _torchvision("deeplabv3_resnet50", channels_last=True, **_SEGMENTER),
    _torchvision("lraspp_mobilenet_v3_large", **_SEGMENTER),
)

_TRANSFORMERS = (
    _transformers("BertForSequenceClassification", _labelled_texts, (16, 384), **_LAYERS),
    _transformers("RobertaForMaskedLM", _padded_tokens, (16, 256), vocab_size=50265, **_LAYERS),
    _transformers("DistilBertForMaskedLM", _padded_tokens, (8, 256), autocast=False, n_layers=1),
    _transformers("AlbertForMaskedLM", _padded_tokens, (8, 256), (5, 181), **_LAYERS),
    _transformers("ElectraForTokenClassification", _padded_tokens, num_labels=9, **_LAYERS),
    _transformers("MPNetForSequenceClassification", _labelled_texts, (16, 384), **_LAYERS),
    _transformers(
        "DebertaV2ForTokenClassification",
        _padded_tokens,
        (8, 384),
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        **_LAYERS,
    ),
    _transformers("ConvBertForSequenceClassification", _labelled_texts, **_LAYERS),
    _transformers("ModernBertForMaskedLM", _padded_tokens, (8, 512), **_LAYERS),
    _transformers("GPT2LMHeadModel", _tokens, (4, 1024), (5, 731), n_layer=2),
    _transformers("OPTForCausalLM", _padded_tokens, (8, 512), **_LAYERS),
    _transformers("BloomForCausalLM", _padded_tokens, (2, 512), (3, 317), hidden_size=1024),
    _decoder("LlamaForCausalLM", 1024, (16, 4)),
    _decoder("MistralForCausalLM", 2048, (16, 4), _padded_tokens, sliding_window=512),
    _decoder("Qwen3ForCausalLM", 1024, (16, 8), vocab_size=75968),
    _decoder("Gemma2ForCausalLM", 1152, (4, 1), vocab_size=64000),
    _decoder("PhiForCausalLM", 1280, (16, 16), _padded_tokens),
    _decoder("GPTNeoXForCausalLM", 768, (8, 8), vocab_size=50277),
    _transformers("T5ForConditionalGeneration", _translations, (16, 256), **_T5),
    _transformers("BartForConditionalGeneration", _translations, **_BOTH_STACKS),
    _transformers("WhisperForConditionalGeneration", _spectrograms, (16, 128), (7, 93)),
    _transformers(
        "Wav2Vec2ForSequenceClassification", _waveforms, (8, 80000), (5, 51733), **_AUDIO
    ),
    _transformers(
        "Wav2Vec2ConformerForSequenceClassification", _waveforms, (8, 64000), (5, 43001), **_AUDIO
    ),
    _transformers(
        "Dinov2ForImageClassification", _labelled_images, (32, 224), (19, 266), **_LAYERS
    ),
    _transformers(
        "ViTMAEForPreTraining",
        _pixels,
        (64, 224),
        (37, 224),
        decoder_num_hidden_layers=1,
        **_LAYERS,
    ),
    _transformers(
        "DPTForSemanticSegmentation",
        _labelled_pixels,
        (8, 384),
        (5, 352),
        num_hidden_layers=4,
        backbone_out_indices=[0, 1, 2, 3],
        num_labels=21,
    ),
    _transformers(
        "SegformerForSemanticSegmentation",
        _labelled_pixels,
        (8, 512),
        (5, 385),
        depths=list(_ONE_EACH),
        num_labels=19,
    ),
)

ARCHITECTURES = {each.name: each for each in (*_TIMM, *_TORCHVISION, *_TRANSFORMERS)}
