base: pairs.yaml
shot_sets: 1
methods:
  asyfod:
  no mosaic or blending: {method: asyfod, settings: {INPUT.STRONG_AUGMENTATION: False}}
