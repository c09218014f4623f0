# The first shot set's first images. Sixteen are the first two sets.
base: pairs.yaml
only: [sim2real]
shot_sets: 1
methods:
  source-only:
  1 shot: {method: asyfod, shots: 1}
  2 shots: {method: asyfod, shots: 2}
  4 shots: {method: asyfod, shots: 4}
  8 shots: {method: asyfod}
  16 shots: {method: asyfod, shots: 16}
