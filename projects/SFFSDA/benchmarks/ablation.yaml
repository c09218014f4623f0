base: pairs.yaml
only: [sim2real]
score: AP50
seeds: 1
methods:
  factory: {labels: twin}
  3 labelled: {method: factory, labels: twin, settings: {SFFSDA.LABELS.COUNT: 3}}
  50 labelled: {method: factory, labels: twin, settings: {SFFSDA.LABELS.COUNT: 50}}
  25 synthesized: {method: factory, labels: twin, settings: {SFFSDA.SYNTHESIS.COUNT: 25}}
  1000 synthesized: {method: factory, labels: twin, settings: {SFFSDA.SYNTHESIS.COUNT: 1000}}
  2 target images: {method: factory, labels: twin, shots: 2}
  frozen to 4x4: {method: factory, labels: twin, settings: {SFFSDA.ADAPT.FROZEN_LAYERS: 1}}
  frozen to 16x16: {method: factory, labels: twin, settings: {SFFSDA.ADAPT.FROZEN_LAYERS: 5}}
  no scenes: {method: factory, labels: twin, settings: {SFFSDA.SCENES.SHARE: 0}}
  no source pre-training, 200 steps:
    {method: factory, labels: twin, detector: new, settings: {SOLVER.MAX_ITER: 200}}
