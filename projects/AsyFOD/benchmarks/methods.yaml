base: pairs.yaml
shot_sets: 1
methods: [source-only, finetune, joint, acrofod, asyfod]
reference: joint
