"""Public architectures with random weights, as a deployment would export them. Nothing is downloaded."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers as hf
from torch import nn
from torch.export import Dim, ExportedProgram
from torchvision.transforms import v2

BICUBIC = v2.InterpolationMode.BICUBIC
BATCH = {0: Dim("batch", min=1, max=16)}


class Wrapped(nn.Module):
    def __init__(self, net: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.net, *inputs)


def export(net: nn.Module, call: Callable[..., Any], *inputs: torch.Tensor, dynamic: Any = None) -> ExportedProgram:
    with torch.no_grad():
        shapes = (dynamic,) if dynamic else None
        return torch.export.export(Wrapped(net, call).eval(), inputs, dynamic_shapes=shapes)


def frames(*shape: int) -> torch.Tensor:
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(0, 1000, shape)


def preprocess(size: int, crop: int, mode: Any = v2.InterpolationMode.BILINEAR) -> nn.Module:
    steps = [v2.Resize(size, mode), v2.CenterCrop(crop), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])


def resnet() -> ExportedProgram:
    prepare = preprocess(256, 224)
    return export(torchvision.models.resnet18(), lambda net, x: net(prepare(x)), frames(1, 3, 480, 640))


def vit_float16() -> ExportedProgram:
    prepare, net = preprocess(256, 224), torchvision.models.vit_b_16().half()
    return export(net, lambda net, x: net(prepare(x).half()), frames(1, 3, 720, 1280))


def dinov2() -> ExportedProgram:
    prepare = preprocess(256, 224, BICUBIC)
    net = hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14))
    return export(net, lambda net, x: net(prepare(x)), frames(1, 3, 480, 640))


def detr() -> ExportedProgram:
    backbone = hf.ResNetConfig(out_features=["stage4"])
    net = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone))
    return export(net, lambda net, x: net(x), torch.rand(1, 3, 480, 640))


def ssdlite_nms() -> ExportedProgram:
    def detect(net: Any, x: torch.Tensor) -> Any:
        features = list(net.backbone(x).values())
        head = net.head(features)
        anchors = net.anchor_generator(torchvision.models.detection.image_list.ImageList(x, [(320, 320)]), features)
        boxes = net.box_coder.decode_single(head["bbox_regression"][0], anchors[0])
        scores, labels = head["cls_logits"][0].softmax(-1).max(-1)
        keep = torchvision.ops.nms(boxes, scores, 0.5)
        return boxes[keep], scores[keep], labels[keep]

    net = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return export(net, detect, torch.rand(1, 3, 320, 320))


def deeplab_dynamic_batch() -> ExportedProgram:
    net = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return export(net, lambda net, x: net(x)["out"].argmax(1).to(torch.uint8), torch.rand(2, 3, 256, 256), dynamic=(BATCH,))


def video_r3d() -> ExportedProgram:
    prepare = preprocess(128, 112)
    return export(
        torchvision.models.video.r3d_18(), lambda net, clips: net(prepare(clips[0]).transpose(0, 1)[None]), frames(2, 8, 3, 240, 320)
    )


def whisper() -> ExportedProgram:
    net = hf.WhisperForConditionalGeneration(hf.WhisperConfig())
    return export(net, lambda net, mel, ids: net(mel, decoder_input_ids=ids, use_cache=False), torch.rand(1, 80, 3000), tokens(1, 8))


def bert_float16_dynamic() -> ExportedProgram:
    sizes = BATCH | {1: Dim("length", min=2, max=512)}
    net, mask = hf.BertModel(hf.BertConfig()).half(), torch.ones(2, 64, dtype=torch.int64)
    return export(net, lambda net, ids, mask: net(ids, mask), tokens(2, 64), mask, dynamic=(sizes, sizes))


def gpt2() -> ExportedProgram:
    return export(hf.GPT2LMHeadModel(hf.GPT2Config()), lambda net, ids: net(ids, use_cache=False).logits, tokens(1, 64))


def llama_kv_cache() -> ExportedProgram:
    config = hf.LlamaConfig(
        vocab_size=4000, hidden_size=256, intermediate_size=688, num_hidden_layers=4, num_attention_heads=8, num_key_value_heads=2
    )
    net = hf.LlamaForCausalLM(config).eval()
    net.generation_config = hf.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": 128}
    )
    cached = hf.TorchExportableModuleWithStaticCache(net)
    return export(cached, lambda net, ids, at: net(input_ids=ids, cache_position=at), tokens(1, 1), torch.tensor([3]))


MODELS = {
    make.__name__: make
    for make in (
        *(resnet, vit_float16, dinov2, detr, ssdlite_nms, deeplab_dynamic_batch, video_r3d),
        *(whisper, bert_float16_dynamic, gpt2, llama_kv_cache),
    )
}
