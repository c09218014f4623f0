base: pairs.yaml
only: [cells]
methods:
  source-only:
  batch-norm:
  self-training:
  self-training, moving statistics: {method: self-training, settings: {MODEL.FREEZE_BATCH_NORM: false}}
  pseudo-labels:
  few-shot:
  factory:
  factory, twin labels: {method: factory, labels: twin}
