# The three pairs of docs/results.md. Each label file fits only the adapted generator that it was
# made for, and another machine adapts a little differently: see that page.
command: factory
source_steps: 1000
seeds: 3
reference: factory
settings: {SFFSDA.HEAD.FOLDS: 0}
pairs:
  cells:
    source: cells/source.json
    generator: smears
    shots: cells/shots1.json
    test: cells/test.json
    labels: labels/cells.json
  sim2real:
    source: sim2real/source.json
    generator: cars.pth
    shots: sim2real/shots1.json
    test: sim2real/test.json
    labels: labels/sim2real.json
  art:
    source: art/source.json
    generator: cars.pth
    shots: art/shots1.json
    source_text: photo
    target_text: painting
    test: art/test.json
    labels: labels/art.json
