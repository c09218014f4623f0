# The shots' labels are not read: their boxes are the source model's.
base: pairs.yaml
shot_sets: 1
methods:
  source-only:
  joint: {settings: {DATASETS.PSEUDO_LABELS.ENABLED: True}}
  asyfod: {settings: {DATASETS.PSEUDO_LABELS.ENABLED: True}}
