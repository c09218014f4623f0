# teacher.yaml on `thermal`, whose neighbouring frames are alike, with each flight in one half.
pairs:
  thermal:
    source: thermal/source.json
    shots: [thermal/shots1.json]
    test: thermal/test.json
    groups: ^\d+_\d+_\d+_  # the time of day, the height and the angle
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
