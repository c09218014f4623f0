# A YOLOv5n and its teacher. Every other test image is unlabelled, and the rest are scored.
base: default.yaml
weights: yolov5n.pt
size: 320
source_steps: 400
test: alternate
methods:
  start:
  source-only:
  shots only: {method: asyfod}
  the same steps without the images: {method: asyfod, other_half: unused}
  with --unlabelled: {method: asyfod, other_half: unlabelled}
  with their true labels: {method: asyfod, other_half: true-labels}
reference: the same steps without the images
