"""torchvision's detectors on a small untrained backbone, which find many rows in any picture."""

import torch
from torch import nn

from harness import Case


def _build(kind: str, **options) -> nn.Module:
    from torchvision.models import detection

    backbone = nn.Sequential(nn.Conv2d(3, 32, 5, 4), nn.GroupNorm(4, 32), nn.Conv2d(32, 32, 3, 2))
    backbone.out_channels = 32
    ratios = (1.0,) if kind == "FCOS" else (0.5, 1.0)
    anchors = detection.anchor_utils.AnchorGenerator(((16,),), (ratios,))
    options["rpn_anchor_generator" if "RCNN" in kind else "anchor_generator"] = anchors
    return getattr(detection, kind)(backbone, 3, min_size=64, max_size=64, **options).eval()


def _case(kind: str, **options) -> Case:
    picture = torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(0))
    domains = {"images.0": (0.0, 1.0)}
    return Case(lambda: _build(kind, **options), ([picture],), name=kind, domains=domains)


FasterRCNN = _case("FasterRCNN", rpn_post_nms_top_n_test=30)
RetinaNet = _case("RetinaNet", score_thresh=0.005, detections_per_img=30)
FCOS = _case("FCOS", score_thresh=0.07, detections_per_img=30)
