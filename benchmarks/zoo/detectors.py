"""Object detectors."""

from typing import Any

import torch
import torchvision
from torch import nn
from torch.export import Dim, ExportedProgram

from benchmarks.zoo.exporting import BATCH, export, transformer


def _boxes(net: Any, image: torch.Tensor) -> Any:
    found = net(image)
    return found.logits, found.pred_boxes


def _detr_keywords() -> dict[str, Any]:
    import transformers as hf

    backbone = hf.ResNetConfig(hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1], out_features=["stage4"])
    layers = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
    return {"backbone_config": backbone, "d_model": 64, "num_queries": 20, **layers}


def detr() -> ExportedProgram:
    import transformers as hf

    return export(hf.DetrForObjectDetection(hf.DetrConfig(**_detr_keywords())), _boxes, torch.rand(1, 3, 128, 160))


def deformable_detr() -> ExportedProgram:
    import transformers as hf

    config = hf.DeformableDetrConfig(**_detr_keywords(), num_feature_levels=2, disable_custom_kernels=True)
    return export(hf.DeformableDetrForObjectDetection(config), _boxes, torch.rand(1, 3, 128, 160))


def _real_time_keywords() -> dict[str, Any]:
    widths = {"encoder_hidden_dim": 32, "d_model": 32, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    return {**widths, "decoder_in_channels": [32, 32, 32], "decoder_layers": 2, "num_queries": 20, "num_labels": 8}


def rt_detr() -> ExportedProgram:
    import transformers as hf

    backbone = hf.RTDetrResNetConfig(hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1], out_indices=[2, 3, 4])
    config = hf.RTDetrConfig(backbone_config=backbone, encoder_in_channels=[32, 64, 128], **_real_time_keywords())
    return export(hf.RTDetrForObjectDetection(config), _boxes, torch.rand(1, 3, 128, 128))


def d_fine() -> ExportedProgram:
    import transformers as hf

    backbone = hf.RTDetrResNetConfig(hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1], out_indices=[2, 3, 4])
    config = hf.DFineConfig(backbone_config=backbone, encoder_in_channels=[32, 64, 128], **_real_time_keywords())
    return export(hf.DFineForObjectDetection(config), _boxes, torch.rand(1, 3, 128, 128))


def yolos() -> ExportedProgram:
    import transformers as hf

    config = hf.YolosConfig(**transformer(image_size=[64, 96], num_detection_tokens=10))
    return export(hf.YolosForObjectDetection(config), _boxes, torch.rand(2, 3, 64, 96), dynamic=(BATCH,))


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


def rcnn_head() -> ExportedProgram:
    def classify(net: Any, image: torch.Tensor, regions: torch.Tensor) -> torch.Tensor:
        return net[1](torchvision.ops.roi_align(net[0](image), regions, 7, 1 / 8, sampling_ratio=2, aligned=True))

    backbone = nn.Sequential(*list(torchvision.models.resnet18().children())[:6])
    head = torchvision.models.detection.faster_rcnn.TwoMLPHead(128 * 49, 64)
    corners = torch.rand(12, 2) * 80
    regions = torch.cat([torch.zeros(12, 1), corners, corners + 8 + torch.rand(12, 2) * 40], 1)
    count = {0: Dim("regions", min=2, max=64)}
    return export(nn.ModuleList([backbone, head]), classify, torch.rand(1, 3, 128, 128), regions, dynamic=(None, count))


MODELS = (detr, deformable_detr, rt_detr, d_fine, yolos, ssdlite_nms, rcnn_head)
