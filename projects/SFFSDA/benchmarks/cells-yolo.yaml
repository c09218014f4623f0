# The detector is the source stage of projects/AsyFOD/benchmarks/pairs.yaml.
command: factory
seeds: 3
settings: {SFFSDA.HEAD.FOLDS: 0}
pairs:
  cells: {detector: cells-yolo.pth, generator: smears, shots: cells/shots1.json, test: cells/test.json}
methods:
  source-only:
  factory, twin labels: {method: factory}
