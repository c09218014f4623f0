# The default start, without --weights.
base: pairs.yaml
weights:
only: [sim2real]
shot_sets: 1
methods: [source-only, asyfod]
