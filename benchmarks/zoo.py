"""Public architectures with random weights, as a deployment would export them. Nothing is downloaded."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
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


def preprocess(size: int, crop: int, mode: Any = v2.InterpolationMode.BILINEAR, float_first: bool = True) -> nn.Module:
    """On the CPU, torchvision resizes uint8 with an integer kernel, unless the frames are made float first."""
    steps = [v2.Resize(size, mode), v2.CenterCrop(crop)]
    steps.insert(0 if float_first else 2, v2.ToDtype(torch.float32, scale=True))
    return v2.Compose([*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])


def resnet() -> ExportedProgram:
    prepare = preprocess(256, 224)
    return export(torchvision.models.resnet18(), lambda net, x: net(prepare(x)), frames(1, 3, 480, 640))


def resnet_uint8_resize() -> ExportedProgram:
    prepare = preprocess(256, 224, float_first=False)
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
    return export(
        net, lambda net, x: net(x)["out"].argmax(1).to(torch.uint8), torch.rand(2, 3, 256, 256), dynamic=(BATCH,)
    )


def video_r3d() -> ExportedProgram:
    prepare = preprocess(128, 112)
    return export(
        torchvision.models.video.r3d_18(),
        lambda net, clips: net(prepare(clips[0]).transpose(0, 1)[None]),
        frames(2, 8, 3, 240, 320),
    )


def whisper() -> ExportedProgram:
    net = hf.WhisperForConditionalGeneration(hf.WhisperConfig())
    return export(
        net,
        lambda net, mel, ids: net(mel, decoder_input_ids=ids, use_cache=False),
        torch.rand(1, 80, 3000),
        tokens(1, 8),
    )


def bert_float16_dynamic() -> ExportedProgram:
    sizes = BATCH | {1: Dim("length", min=2, max=512)}
    net, mask = hf.BertModel(hf.BertConfig()).half(), torch.ones(2, 64, dtype=torch.int64)
    return export(net, lambda net, ids, mask: net(ids, mask), tokens(2, 64), mask, dynamic=(sizes, sizes))


def gpt2() -> ExportedProgram:
    return export(hf.GPT2LMHeadModel(hf.GPT2Config()), lambda net, ids: net(ids, use_cache=False).logits, tokens(1, 64))


class LlamaLayer(nn.Module):
    """Grouped-query attention with rotary embeddings, and a KV cache that each step writes to."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(256) for _ in range(2))
        self.qkv, self.out = nn.Linear(256, 384, bias=False), nn.Linear(256, 256, bias=False)
        self.up, self.down = nn.Linear(256, 1376, bias=False), nn.Linear(688, 256, bias=False)
        self.register_buffer("keys", torch.zeros(1, 2, 128, 32))
        self.register_buffer("values", torch.zeros(1, 2, 128, 32))
        self.register_buffer("angles", torch.rand(128, 16).repeat(1, 2))

    def rotate(self, x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return x * self.angles[at].cos() + torch.cat([-x[..., 16:], x[..., :16]], -1) * self.angles[at].sin()

    def forward(self, x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norms[0](x)).view(1, 1, 12, 32).transpose(1, 2).split([8, 2, 2], 1)
        self.keys.index_copy_(2, at, self.rotate(key, at))
        self.values.index_copy_(2, at, value)
        mask = (torch.arange(128, device=at.device) <= at).view(1, 1, 1, 128)
        seen = nn.functional.scaled_dot_product_attention(
            self.rotate(query, at), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(seen.transpose(1, 2).reshape(1, 1, 256))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


def llama_kv_cache() -> ExportedProgram:
    def step(net: Any, ids: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        x = net[0](ids)
        for layer in list(net)[1:]:
            x = layer(x, at)
        return x @ net[0].weight.T

    net = nn.ModuleList([nn.Embedding(4000, 256), *(LlamaLayer() for _ in range(4))])
    return export(net, step, tokens(1, 1), torch.tensor([3]))


def yolo11_nms() -> ExportedProgram:
    """It needs `pip install ultralytics`, which is under the AGPL, and so is in no extra of splitcheck."""
    from ultralytics.nn.tasks import DetectionModel

    def detect(net: Any, frame: torch.Tensor) -> Any:
        image = F.interpolate(frame.float(), (360, 640), mode="bilinear", antialias=True)
        letterbox = F.pad(image, (0, 0, 12, 12), value=114.0) / 255
        found = net(letterbox)[0][0].T
        boxes = torch.cat([found[:, :2] - found[:, 2:4] / 2, found[:, :2] + found[:, 2:4] / 2], 1)
        scores, labels = found[:, 4:].max(1)
        keep = torchvision.ops.nms(boxes + labels[:, None] * 7680, scores, 0.45)
        return boxes[keep], scores[keep], labels[keep]

    net = DetectionModel("yolo11n.yaml", verbose=False).eval()
    net(torch.rand(1, 3, 384, 640))  # the head makes its anchors on the first call
    return export(net, detect, frames(1, 3, 720, 1280))


def rt_detr() -> ExportedProgram:
    def detect(net: Any, x: torch.Tensor) -> Any:
        found = net(x)
        return found.logits, found.pred_boxes

    return export(hf.RTDetrForObjectDetection(hf.RTDetrConfig()), detect, torch.rand(1, 3, 640, 640))


def depth_anything() -> ExportedProgram:
    prepare, net = preprocess(518, 518, BICUBIC), hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig())
    return export(net, lambda net, x: net(prepare(x)).predicted_depth, frames(1, 3, 720, 1280))


def siglip_three_cameras() -> ExportedProgram:
    def encode(net: Any, cameras: torch.Tensor) -> torch.Tensor:
        small = [v2.functional.resize(cameras[:, index], [224, 224]) for index in range(3)]
        return net(torch.cat(small).float() / 127.5 - 1).last_hidden_state

    return export(hf.SiglipVisionModel(hf.SiglipVisionConfig()), encode, frames(1, 3, 3, 480, 640))


class LogMel(nn.Module):
    """Whisper's front end, before a convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("filters", torch.tensor(hf.WhisperFeatureExtractor().mel_filters).float().T.contiguous())
        self.conv = nn.Conv1d(80, 384, 3, padding=1)

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return F.gelu(self.conv((torch.maximum(levels, levels.max() - 8) + 4) / 4))


def mel_front_end() -> ExportedProgram:
    return export(LogMel(), lambda net, x: net(x), torch.randn(1, 160_000))


MODELS = {
    make.__name__: make
    for make in (
        *(resnet, resnet_uint8_resize, vit_float16, dinov2, detr, ssdlite_nms, deeplab_dynamic_batch, video_r3d),
        *(whisper, bert_float16_dynamic, gpt2, llama_kv_cache),
        *(yolo11_nms, rt_detr, depth_anything, siglip_three_cameras, mel_front_end),
    )
}
