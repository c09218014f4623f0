# The default start, without --weights.
base: pairs.yaml
weights:
shot_sets: 1
methods: [source-only, asyfod]
