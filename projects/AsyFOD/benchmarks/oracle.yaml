# The oracle has the labels of half of each test set, and every row is scored on the other half.
base: pairs.yaml
test: half
methods:
  source-only:
  asyfod:
  oracle: {method: finetune, other_half: labelled}
reference: asyfod
