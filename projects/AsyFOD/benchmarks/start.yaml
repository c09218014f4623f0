# The untouched start. Only on this pair does it know all the classes.
base: pairs.yaml
only: [sim2real]
shot_sets: 1
methods: [start]
