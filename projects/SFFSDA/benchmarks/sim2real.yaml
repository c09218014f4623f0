base: pairs.yaml
only: [sim2real]
score: AP50
methods:
  source-only:
  batch-norm:
  self-training:
  self-training, moving statistics: {method: self-training, settings: {MODEL.FREEZE_BATCH_NORM: false}}
  pseudo-labels:
  few-shot:
  factory:
  factory, twin labels: {method: factory, labels: twin}
  factory, twin labels, no guidance: {method: factory, labels: twin, guidance: none}
