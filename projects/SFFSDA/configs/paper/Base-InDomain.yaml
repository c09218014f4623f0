# No adaptation and no source detector: SSD300 learns from generated images, on ImageNet's VGG16.
# The paper gives no schedule, so the length and the decay are ours.
_BASE_: ["../factory-paper.yaml", "../ssd300-vgg16.yaml"]
SOLVER:
  MAX_ITER: 2000
  FINAL_LR_FACTOR: 0.01
SFFSDA:
  SYNTHESIS:
    COUNT: 200
