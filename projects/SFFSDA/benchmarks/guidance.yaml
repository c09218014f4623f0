# Without the target images there are no backgrounds either.
base: pairs.yaml
only: [art]
score: AP50-car
seeds: 1
methods:
  factory: {labels: twin}
  images only: {method: factory, labels: twin, guidance: images}
  text only, 100 steps:
    {method: factory, labels: twin, guidance: text, settings: {SFFSDA.ADAPT.STEPS: 100}}
