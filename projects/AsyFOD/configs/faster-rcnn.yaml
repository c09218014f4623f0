# Division, alignment and masking on Detectron2's Faster R-CNN, trained on both domains from an
# ImageNet ResNet-50. docs/own-detector.md says how to start from a detector that you have.
MODEL:
  META_ARCHITECTURE: "GeneralizedRCNN"
  PIXEL_MEAN: [0.0, 0.0, 0.0]  # the backbone takes 0 to 1, and normalises for itself
  PIXEL_STD: [255.0, 255.0, 255.0]
  BACKBONE:
    NAME: "build_timm_fpn_backbone"
  TIMM:
    NAME: "resnet50.a1_in1k"
  ANCHOR_GENERATOR:
    SIZES: [[16], [32], [64], [128], [256]]
  RPN:
    IN_FEATURES: ["p2", "p3", "p4", "p5", "p6"]
    PRE_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    NAME: "StandardROIHeads"
    IN_FEATURES: ["p2", "p3", "p4", "p5"]
    BATCH_SIZE_PER_IMAGE: 128
  ROI_BOX_HEAD:
    NAME: "FastRCNNConvFCHead"
    NUM_FC: 2
    POOLER_RESOLUTION: 7
ASYFOD:
  ENABLED: True
  IN_FEATURE: "p4"
  DIVISION:
    PER_CLASS: True
  ALIGNMENT:
    ALPHA: 0.1
  HALF_WEIGHT_BOXES: 10
DATALOADER:
  DOMAINS: ["source", "target"]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0001
  WARMUP_ITERS: 100
  MAX_ITER: 3000
VERSION: 2
