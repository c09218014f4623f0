# Half of each test set is the unlabelled images, and every row is scored on the other half.
base: pairs.yaml
test: half
methods:
  asyfod:
  asyfod, 150 more steps: {method: asyfod, other_half: unused}
  asyfod --unlabelled: {method: asyfod, other_half: unlabelled}
