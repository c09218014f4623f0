# The shots' labels are not read: their boxes are the source model's.
base: pairs.yaml
shot_sets: 1
methods:
  source-only:
  joint: {settings: {DATASETS.PSEUDO_LABELS.ENABLED: True}}
  asyfod:
    settings: {DATASETS.PSEUDO_LABELS.ENABLED: True, DATASETS.PSEUDO_LABELS.SUPERVISED: True}
  asyfod, no detection loss on the shots:
    method: asyfod
    settings: {DATASETS.PSEUDO_LABELS.ENABLED: True, DATASETS.PSEUDO_LABELS.SUPERVISED: False}
