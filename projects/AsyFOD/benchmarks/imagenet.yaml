# A YOLOv5 on an ImageNet backbone.
base: pairs.yaml
weights: imagenet
shot_sets: 1
methods: [source-only, asyfod]
