# One change to the default in each row. The other seed shows how large a difference chance makes.
base: pairs.yaml
only: [cells]
shot_sets: 1
methods:
  asyfod:
  another seed: {method: asyfod, settings: {SEED: 1}}
  no alignment: {method: asyfod, settings: {ASYFOD.ALIGNMENT.ALPHA: 0}}
  no masking: {method: asyfod, settings: {ASYFOD.MASKING: none}}
  no division or masking:
    method: asyfod
    settings:
      ASYFOD.MASKING: none
      ASYFOD.ALIGNMENT.SOURCE_SET: source
      ASYFOD.ALIGNMENT.TARGET_SET: target
  none of the three: {method: joint}
  masking of regression too: {method: asyfod, settings: {ASYFOD.MASKING: both}}
  L2 for K-means: {method: asyfod, settings: {ASYFOD.DIVISION.ESTIMATOR: l2}}
  GMM for K-means: {method: asyfod, settings: {ASYFOD.DIVISION.ESTIMATOR: gmm}}
