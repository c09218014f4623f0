base: pairs.yaml
methods: [source-only, finetune, joint, acrofod, asyfod-paper, asyfod]
reference: joint
