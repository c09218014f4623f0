base: pairs.yaml
only: [art]
score: AP50-car
methods:
  source-only:
  batch-norm:
  self-training:
  pseudo-labels:
  few-shot:
  factory:
  factory, twin labels: {method: factory, labels: twin}
