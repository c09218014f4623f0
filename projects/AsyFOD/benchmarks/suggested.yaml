# Eight shots from one half of each test set, scored on the other: three random draws, and the
# choice of `fsda suggest`, which is the same each time.
base: pairs.yaml
test: half
methods:
  random: {method: asyfod, other_half: random}
  suggested: {method: asyfod, other_half: suggested}
